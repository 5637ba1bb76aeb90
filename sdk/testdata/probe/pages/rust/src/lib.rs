//! The twin of ../go/main.go.

#![forbid(unsafe_code)]

use gpupolicy::*;

fn grow(_: &mut (), p: &Pool, r: &Request) -> Option<Growth> {
    Some(Growth { create: r.missing, whole_pages: p.evicted > 0, ..Default::default() })
}

export!(Policy::new("pages", |_| Ok(())).grow(grow));
