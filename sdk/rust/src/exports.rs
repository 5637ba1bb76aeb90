//! What `export!` expands to. Nothing here is for a policy's author.

use crate::codec::{put_reply, size_at, Question, Reply};
use crate::records::*;
use crate::{Policy, Settings};
use std::cell::{Cell, RefCell};

/// Makes a [`Policy`] the one that this module holds. Use it once, at the top level.
#[macro_export]
macro_rules! export {
    ($policy:expr $(,)?) => {
        const _: () = {
            #[no_mangle]
            extern "C" fn gpupolicy_abi_v1() {}

            #[no_mangle]
            extern "C" fn gpupolicy_buffer(size: usize) -> *mut u64 {
                $crate::exports::start($policy, size)
            }

            $crate::export_calls!(
                gpupolicy_describe: Describe,
                gpupolicy_init: Init,
                gpupolicy_reserve: Reserve,
                gpupolicy_grow: Grow,
                gpupolicy_evict: Evict,
                gpupolicy_oom_retry: OomRetry,
                gpupolicy_tick: Tick,
                gpupolicy_arbitrate: Arbitrate
            );
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_calls {
    ($($export:ident: $call:ident),*) => {$(
        #[no_mangle]
        extern "C" fn $export(question: usize, reply: usize) -> u32 {
            $crate::exports::call($crate::exports::Call::$call, question, reply)
        }
    )*};
}

pub enum Call {
    Describe,
    Init,
    Reserve,
    Grow,
    Evict,
    OomRetry,
    Tick,
    Arbitrate,
}

thread_local! {
    static SCRATCH: Cell<&'static mut [u8]> = Cell::default();
    static GUEST: RefCell<Option<Box<dyn Serve>>> = const { RefCell::new(None) };
}

/// Installs the policy, and returns its scratch space.
pub fn start<S: 'static>(policy: Policy<S>, size: usize) -> *mut u64 {
    std::panic::set_hook(Box::new(|panic| {
        crate::log(Level::Error, &panic.to_string());
    }));
    GUEST.set(Some(Box::new(Guest {
        policy,
        state: None,
        questions: Questions::default(),
    })));
    let words = vec![0u64; size.div_ceil(8)].leak().as_mut_ptr();
    // SAFETY: the words are never freed, and any of them is also eight valid bytes.
    SCRATCH.set(unsafe { std::slice::from_raw_parts_mut(words.cast(), size) });
    words
}

/// Serves one call, whose arguments are addresses inside the scratch space.
pub fn call(call: Call, question: usize, reply: usize) -> u32 {
    let scratch = SCRATCH.take();
    let base = scratch.as_ptr() as usize;
    let (low, high) = scratch.split_at_mut(question.max(reply) - base);
    let low = &mut low[question.min(reply) - base..];
    let (input, out) = if question < reply {
        (low, high)
    } else {
        (high, low)
    };
    let result = GUEST.with_borrow_mut(|guest| {
        let guest = guest.as_mut().expect("gpupolicy_buffer comes first");
        guest.serve(call, input, &mut out[..REPLY_BYTES])
    });
    SCRATCH.set(scratch);
    result as u32
}

trait Serve {
    fn serve(&mut self, call: Call, input: &[u8], out: &mut [u8]) -> Outcome;
}

struct Guest<S> {
    policy: Policy<S>,
    state: Option<S>,
    questions: Questions,
}

#[derive(Default)]
struct Questions {
    pool: Pool,
    request: Request,
    eviction: Eviction,
    shortage: Shortage,
    machine: Machine,
}

impl<S> Serve for Guest<S> {
    fn serve(&mut self, call: Call, input: &[u8], out: &mut [u8]) -> Outcome {
        let (policy, q) = (&self.policy, &mut self.questions);
        match (call, &mut self.state) {
            (Call::Describe, _) => answer(out, Some(policy.description.clone())),
            (Call::Init, _) => match self.init(input) {
                Ok(activation) => answer(out, Some(activation)),
                Err(message) => fail(out, message),
            },
            (_, None) => fail(out, "a hook was called before init".into()),
            (Call::Reserve, Some(state)) => {
                q.pool.get(input, 0);
                answer(out, policy.reserve.and_then(|f| f(state, &q.pool)))
            }
            (Call::Grow, Some(state)) => {
                let (pool, request) = read(input, &mut q.pool, &mut q.request);
                answer(out, policy.grow.and_then(|f| f(state, pool, request)))
            }
            (Call::Evict, Some(state)) => {
                let (pool, eviction) = read(input, &mut q.pool, &mut q.eviction);
                answer(out, policy.evict.and_then(|f| f(state, pool, eviction)))
            }
            (Call::OomRetry, Some(state)) => {
                let (pool, shortage) = read(input, &mut q.pool, &mut q.shortage);
                answer(out, policy.oom_retry.and_then(|f| f(state, pool, shortage)))
            }
            (Call::Tick, Some(state)) => {
                q.pool.get(input, 0);
                answer(out, policy.tick.and_then(|f| f(state, &q.pool)))
            }
            (Call::Arbitrate, Some(state)) => {
                q.machine.get(input, 0);
                answer(out, policy.arbitrate.and_then(|f| f(state, &q.machine)))
            }
        }
    }
}

impl<S> Guest<S> {
    fn init(&mut self, input: &[u8]) -> Result<Activation, String> {
        let policy = &self.policy;
        let mut setup = Setup::default();
        setup.get(input, 0);
        self.state = Some((policy.start)(&Settings(setup))?);
        let hooks = policy.reserve.map_or(0, |_| HOOK_RESERVE)
            | policy.grow.map_or(0, |_| HOOK_GROW)
            | policy.evict.map_or(0, |_| HOOK_EVICT)
            | policy.oom_retry.map_or(0, |_| HOOK_OOM_RETRY)
            | policy.tick.map_or(0, |_| HOOK_TICK)
            | policy.arbitrate.map_or(0, |_| HOOK_ARBITRATE);
        Ok(Activation { hooks })
    }
}

fn read<'a, Q: Question>(input: &[u8], pool: &'a mut Pool, own: &'a mut Q) -> (&'a Pool, &'a Q) {
    pool.get(input, 0);
    own.get(input, size_at(input, 0));
    (pool, own)
}

fn answer(out: &mut [u8], reply: Option<impl Reply>) -> Outcome {
    let Some(reply) = reply else {
        return Outcome::NoOpinion;
    };
    put_reply(out, &reply);
    Outcome::Decided
}

fn fail(out: &mut [u8], mut message: String) -> Outcome {
    while message.len() > MAX_TEXT_BYTES {
        message.pop();
    }
    put_reply(out, &Failure { message });
    Outcome::Failed
}
