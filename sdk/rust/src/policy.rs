use crate::records::{
    Adjustment, Allotment, Description, Eviction, Growth, Machine, Plan, Pool, Recovery, Request,
    Shortage, Victims,
};
use crate::{Setting, Settings};

type PoolHook<S, Reply> = fn(&mut S, &Pool) -> Option<Reply>;
type Hook<S, Question, Reply> = fn(&mut S, &Pool, &Question) -> Option<Reply>;
type ArbiterHook<S> = fn(&mut S, &Machine) -> Option<Allotment>;

/// A name, settings and any of the hooks over a state `S`, for [`export!`](crate::export).
/// The engine's plain fallback stands in for a hook that is absent or returns `None`.
pub struct Policy<S> {
    pub(crate) description: Description,
    pub(crate) start: fn(&Settings) -> Result<S, String>,
    pub(crate) reserve: Option<PoolHook<S, Plan>>,
    pub(crate) grow: Option<Hook<S, Request, Growth>>,
    pub(crate) evict: Option<Hook<S, Eviction, Victims>>,
    pub(crate) oom_retry: Option<Hook<S, Shortage, Recovery>>,
    pub(crate) tick: Option<PoolHook<S, Adjustment>>,
    pub(crate) arbitrate: Option<ArbiterHook<S>>,
}

impl<S> Policy<S> {
    /// A policy with no hooks yet. `start` makes its state, once, before any hook.
    /// An error rejects the settings: the user reads it, and nothing is changed.
    pub fn new(name: &str, start: fn(&Settings) -> Result<S, String>) -> Self {
        Self {
            description: Description {
                name: name.into(),
                ..Description::default()
            },
            start,
            reserve: None,
            grow: None,
            evict: None,
            oom_retry: None,
            tick: None,
            arbitrate: None,
        }
    }

    /// Says in a line what the policy does.
    pub fn help(mut self, help: &str) -> Self {
        self.description.help = help.into();
        self
    }

    /// Lets a user give this setting.
    pub fn setting<T>(mut self, setting: &Setting<T>) -> Self {
        self.description.settings.push(setting.declaration());
        self
    }

    /// Sets the terms: at a device's first use, after a swap, and when `tick` asks to replan.
    pub fn reserve(mut self, hook: PoolHook<S, Plan>) -> Self {
        self.reserve = Some(hook);
        self
    }

    /// Says how to back a request that lacks pages.
    pub fn grow(mut self, hook: Hook<S, Request, Growth>) -> Self {
        self.grow = Some(hook);
        self
    }

    /// Chooses which pages go, or come back.
    pub fn evict(mut self, hook: Hook<S, Eviction, Victims>) -> Self {
        self.evict = Some(hook);
        self
    }

    /// Says what to try after a request was turned down.
    pub fn oom_retry(mut self, hook: Hook<S, Shortage, Recovery>) -> Self {
        self.oom_retry = Some(hook);
        self
    }

    /// Runs on the timer that `reserve` set.
    pub fn tick(mut self, hook: PoolHook<S, Adjustment>) -> Self {
        self.tick = Some(hook);
        self
    }

    /// Says who has how much of the cards that programs share: see [`Machine::allot`].
    /// Only an arbiter asks it, and asks no other.
    pub fn arbitrate(mut self, hook: ArbiterHook<S>) -> Self {
        self.arbitrate = Some(hook);
        self
    }
}
