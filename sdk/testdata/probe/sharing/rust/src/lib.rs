//! The twin of ../go/main.go.

#![forbid(unsafe_code)]

use gpupolicy::*;
use std::time::Duration;

fn mix(sum: u64, value: u64) -> u64 {
    sum.wrapping_mul(31).wrapping_add(value)
}

macro_rules! fold {
    ($($value:expr),*) => { [$($value as u64),*].into_iter().rfold(0, mix) };
}

fn grant(p: &Member) -> Grant {
    Grant {
        bytes: fold![
            p.process, p.job, p.card, p.user, p.priority, p.guarantee, p.least, p.need, p.data, p.wanted,
            p.held, p.cached, p.waiting, p.idle.as_nanos()
        ],
        wait: p.priority < 0,
        ready: if p.waiting { p.need } else { 0 },
        shadow: p.name.bytes().map(u64::from).fold(0, mix),
        host: p.host_held,
        ..Default::default()
    }
}

fn arbitrate(_: &mut (), m: &Machine) -> Option<Allotment> {
    let cards = m.cards.iter().fold(0, |sum, c| fold![fold![c.total, c.room], sum]);
    (m.host_total != 0).then(|| Allotment {
        host_budget: fold![cards, m.now.as_nanos(), m.wall.as_nanos(), m.zone, m.host_total],
        next: m.now + Duration::from_secs(1),
        ..m.allot(grant)
    })
}

fn tick(_: &mut (), p: &Pool) -> Option<Adjustment> {
    Some(Adjustment { release: p.granted, replan: p.shared, ..Default::default() })
}

export!(Policy::new("sharing", |_| Ok(())).tick(tick).arbitrate(arbitrate));
