//! The twin of ../go/main.go.

#![forbid(unsafe_code)]

use gpupolicy::*;
use std::time::Duration;

const SIZE: Setting<u64> = Setting::size("size", "3MiB", "a size");
const SHARE: Setting<f64> = Setting::share("share", "25%", "a share");
const PERIOD: Setting<Duration> = Setting::duration("period", "2s", "a duration");
const ON: Setting<bool> = Setting::boolean("on", "true", "a boolean");
const PICK: Setting<&str> = Setting::choice("pick", "b", "a choice", &["a", "b", "c"]);
const EXTRA: Setting<u64> = Setting::size("extra", "", "a size with no default");

fn mix(sum: u64, value: u64) -> u64 {
    sum.wrapping_mul(31).wrapping_add(value)
}

macro_rules! fold {
    ($($value:expr),*) => { [$($value as u64),*].into_iter().fold(0, mix) };
}

fn text(s: &str) -> u64 {
    s.bytes().map(u64::from).fold(0, mix)
}

fn usages(list: &[Usage]) -> u64 {
    list.iter().fold(0, |sum, u| fold![sum, text(&u.name), u.live])
}

fn pool(p: &Pool) -> u64 {
    fold![
        p.device, p.exclusive, p.paused, p.now.as_nanos(), p.wall.as_nanos(), p.zone, p.total, p.free, p.limit,
        p.held, p.cached, p.live, p.host, p.host_held, p.host_total, p.peak_live, p.recent_live, p.recent_in_use,
        p.allocations, p.moves, p.refusals, p.evicted, p.restored, usages(&p.clients), usages(&p.tags)
    ]
}

fn request(r: &Request) -> u64 {
    fold![r.size, r.missing, r.movable, r.page_size, r.stream, text(&r.client), text(&r.tag), r.evictable]
}

struct Probe {
    size: u64,
    share: f64,
    period: Duration,
    pick: &'static str,
    setup: u64,
}

impl Probe {
    fn new(s: &Settings) -> Result<Self, String> {
        if s.is_set(&EXTRA) && !s.get(&ON) {
            return Err(format!("extra needs on{}", "!".repeat(s.get(&EXTRA) as usize)));
        }
        let host = s.host();
        let setup = fold![
            s.is_set(&SIZE), s.get(&ON), s.get(&EXTRA), host.hooks & HOOK_TICK != 0,
            host.last_action >= Action::Sleep, host.last_placement >= Placement::Ask, host.max_rules >= 256
        ];
        Ok(Self { size: s.get(&SIZE), share: s.get(&SHARE), period: s.get(&PERIOD), pick: s.get(&PICK), setup })
    }

    fn reserve(&mut self, p: &Pool) -> Option<Plan> {
        let rule = |client: &Usage| Rule {
            client: client.name.clone(),
            tag: self.pick.into(),
            max_live: client.live,
            round_to: 512,
            round_steps: 4,
            placement: Placement::Host,
        };
        Some(Plan {
            floor: self.size,
            ceiling: share_of(self.share, p.total),
            host_ceiling: self.setup,
            tick: self.period,
            rules: p.clients.iter().map(rule).collect(),
            ..Default::default()
        })
    }

    fn grow(&mut self, p: &Pool, r: &Request) -> Option<Growth> {
        assert!(r.size != 1, "asked to crash");
        let host = p.client_live(&r.client) + p.tag_live(&r.tag);
        (r.size != 0).then(|| Growth { r#move: pool(p), create: request(r), host, refuse: r.evictable, ..Growth::default() })
    }

    fn evict(&mut self, _: &Pool, e: &Eviction) -> Option<Victims> {
        Some(e.sorted_by_key(|c| {
            fold![
                e.purpose, e.need, c.size, c.age.as_nanos(), c.idle.as_nanos(), c.born, c.used,
                text(&c.client), text(&c.tag), c.evictable, c.busy
            ] % 101
        }))
    }

    fn oom_retry(&mut self, _: &Pool, s: &Shortage) -> Option<Recovery> {
        let bytes = fold![
            request(&s.request), s.cause, s.attempt, s.short, s.draining, s.evictable, s.host_room,
            s.tried_cache, s.tried_wait, s.tried_evict, s.tried_host
        ];
        Some(Recovery { action: Action::Sleep, bytes, duration: s.waited, ..Default::default() })
    }

    fn tick(&mut self, p: &Pool) -> Option<Adjustment> {
        log(Level::Warn, &format!("held {}", p.held));
        let next = p.time_of_day();
        let (release, replan) = (pool(p), p.paused);
        Some(Adjustment { release, create: 1, restore: 2, release_host: 3, next, replan, ..Default::default() })
    }
}

export!(Policy::new("probe", Probe::new)
    .help("folds every question into its reply")
    .setting(&SIZE)
    .setting(&SHARE)
    .setting(&PERIOD)
    .setting(&ON)
    .setting(&PICK)
    .setting(&EXTRA)
    .reserve(Probe::reserve)
    .grow(Probe::grow)
    .evict(Probe::evict)
    .oom_retry(Probe::oom_retry)
    .tick(Probe::tick));
