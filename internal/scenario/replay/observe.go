package replay

import (
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

// This file follows a team over time. Nothing changes between two looks but the progress of kernels.

// A sighting is a member as of the last look.
type sighting struct {
	Sample
	worked, waited time.Duration
	gateOpen       bool
}

// A cardSighting is the card as of the last look.
type cardSighting struct {
	simgpu.Usage
	at time.Duration
}

// observe runs after each step and each effect.
func (g *team) observe() {
	g.effects++
	now, r := g.clock.Elapsed(), g.result
	if g.standstill.lasts(now) {
		g.abort(errStandstill)
		g.arbiter.Close() // some waits heed no context, and end only as time passes
	}
	if now > g.seen.at {
		g.accountFor(now)
	}
	var all Sample
	for _, m := range g.alive {
		totals := m.engine.Totals(m.device)
		m.seen.Sample = Sample{Live: totals.Live, Held: totals.Held, Host: totals.Host}
		m.seen.gateOpen = m.program.Gate().IsOpen()
		all = Sample{Live: all.Live + totals.Live, Held: all.Held + totals.Held, Host: all.Host + totals.Host}
	}
	g.seen = cardSighting{g.sim.gpu.Usage(), now}
	r.PeakLive, r.PeakHeld, r.PeakHost, r.FinalHeld = max(r.PeakLive, all.Live), max(r.PeakHeld, all.Held), max(r.PeakHost, all.Host), all.Held
	if g.audit != nil {
		g.audit(g)
	}
}

// accountFor books the time since the last look.
func (g *team) accountFor(now time.Duration) {
	h, passed := g.result.History, float64(now-g.seen.at)
	if h != nil {
		h.widenFor(now)
		h.extend(&h.Outside, float64(g.seen.Outside), now)
		h.extend(&h.Contexts, float64(g.seen.Contexts), now)
		defer func() { h.End = now }()
	}
	for _, m := range g.alive {
		worked, waited := m.progress().Worked-m.seen.worked, m.program.WaitedInAll()-m.seen.waited
		m.seen.worked, m.seen.waited = m.seen.worked+worked, m.seen.waited+waited
		// Behind a shut gate, the data may have come back before the work began.
		if m.seen.Host > 0 && (m.seen.gateOpen || m.engine.Totals(m.device).Host > 0) {
			m.WorkedFromHost += worked
		}
		if h == nil {
			continue
		}
		if m.inCall {
			waited = now - g.seen.at - worked
		}
		h.extend(&m.history.Held, float64(m.seen.Held), now)
		h.extend(&m.history.Host, float64(m.seen.Host), now)
		h.extend(&m.history.Works, float64(worked)/passed, now)
		h.extend(&m.history.Waits, float64(waited)/passed, now)
	}
}
