package alloc

import (
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

const (
	// peakLife is how long a peak counts: this, up to twice this. It is longer than a training step.
	peakLife = 5 * time.Second
	// piece is the change in what is held that is told at once, and so how finely a switch overlaps its two copies.
	piece = 64 * units.MiB
)

// A workingSet is how many pages a program takes, on the card and the host together.
type workingSet struct {
	// pages is as of the last moment with no move in flight, since a move has two pages for one.
	pages uint64
	// staying is the part on the host that a rule or a pause keeps there.
	staying        uint64
	stayingCounted time.Duration

	peak, lastPeak uint64
	peakSince      time.Duration
}

// liveOnHost is the bytes of the host pages that hold live data.
func (p *pool) liveOnHost() uint64 { return above(p.pages.counts[OnHost].inUse(), p.shadows.bytes) }

func (p *pool) measure() {
	if p.mover.busy() {
		return
	}
	size, device := &p.share.size, &p.pages.counts[OnDevice]
	size.pages = device.inUse() + p.liveOnHost()
	size.staying = min(size.staying, p.liveOnHost())
	if p.idleness.passed > 0 { // a program that has done no work yet has no steps to come back to
		atPeak := min(size.pages+above(p.recentLive, p.live), device.kept()+p.liveOnHost())
		size.peak = max(size.peak, atPeak)
	}
}

// ageWorkingSet is the part of measure that is too slow for every call.
func (p *pool) ageWorkingSet() {
	size := &p.share.size
	if p.latch.asleep && !p.idleness.idle {
		size.peakSince = p.now // it is held back, and will go on as it was
	} else if p.now-size.peakSince >= peakLife {
		size.peak, size.lastPeak, size.peakSince = 0, size.peak, p.now
	}
	if p.host > 0 && !p.idleness.idle && p.now-size.stayingCounted >= time.Second && !p.mover.busy() && p.quiet.mayMove() {
		size.staying, size.stayingCounted = above(p.liveOnHost(), p.movableBytes(OnHost)), p.now
	}
}

// demand is the same from one step of a steady loop to the next, so that such a loop tells nothing.
func (p *pool) demand() Demand {
	m := &p.share
	d := Demand{
		Card: m.card.UUID, Total: m.card.Total, Asked: m.asked, Heard: m.order.Number,
		Wanted: m.wanted + m.driverRoom, Waiting: m.waiters > 0 || (m.gateAsked && !p.latch.suspended),
		Resuming: m.recalls > 0, Moving: m.following.moving || (m.driverRoom > 0 && m.waiters == 0),
	}
	if d.Need, d.Data = d.Wanted, d.Wanted; p.device == nil {
		d.Anchored = m.driverRoom // a context cannot lie on the host, nor wait for a turn that may never come
		if p.readClock(); d.Wanted == 0 && !d.Waiting {
			d.Idle = max(p.now-m.roomEnded, 1)
		}
		return d
	}
	p.measure()
	device, host, outside := &p.pages.counts[OnDevice], &p.pages.counts[OnHost], p.budget.charged+m.driverRoom
	now := m.size.pages + m.wanted
	atPeak := max(now, m.size.peak, m.size.lastPeak)
	most, _ := p.budget.ownAllowance()
	switch {
	case m.recalls > 0:
		d.Need = min(atPeak, most)
	case p.parked():
		d.Need = device.inUse() + m.wanted
	default:
		d.Need = min(above(atPeak, m.size.staying), most)
	}
	d.Need, d.Data = d.Need+outside, now+outside
	d.Held, d.Cached = device.held+device.promised+p.budget.charged, device.cached+device.draining
	if !p.idleness.idle && !p.latch.still {
		d.Data, d.Cached = atPeak+outside, above(device.held, atPeak)
	}
	d.Margin, d.Anchored = p.budget.margin, p.anchoredPages+p.budget.charged
	d.Host, d.HostHeld = p.liveOnHost(), host.held+host.promised
	d.Quiet, d.Stuck, d.Unquiet = p.latch.still && (p.latch.asleep || p.latch.suspended), m.following.stuck, m.following.unquiet
	if !d.Waiting {
		d.Idle = p.idleFor()
	}
	return d
}

// tellNews tells the arbiter of a change that cannot wait for the next look.
func (p *pool) tellNews() {
	if !p.share.joined || p.share.card.Total == 0 {
		return
	}
	d, told := p.demand(), &p.share.told
	if d.withoutAmounts() != told.withoutAmounts() || apart(d.Held, told.Held) >= piece || apart(d.HostHeld, told.HostHeld) >= piece {
		p.tell(d)
	}
}

// tellChanges tells the arbiter of any change. One in the card's free memory counts if that could move data.
func (p *pool) tellChanges() {
	if !p.share.joined {
		return
	}
	d, told := p.demand(), p.share.told
	changed := d.comparable() != told.comparable()
	if free := p.freeBesideHeld(); told.Free != nil && apart(free, *told.Free) >= piece/2 {
		changed = changed || d.Need > d.Held || free < d.Margin
	}
	if changed {
		p.tell(d)
	}
}

func (p *pool) tell(d Demand) {
	m := &p.share
	if m.told.Idle > 0 && d.Idle == 0 {
		m.asked++
		m.wokeAt, d.Asked = m.asked, m.asked
	}
	if d.Free, m.free = m.free, nil; p.device != nil {
		free := min(p.freeBesideHeld(), d.Total)
		d.Free = &free
	}
	m.told = d
	m.arbiter.Tell(p.ordinal, d)
}

// freeBesideHeld is the card's free memory, less the pages that Demand.Held counts before they are made.
func (p *pool) freeBesideHeld() uint64 {
	return above(p.budget.cardFree(), p.pages.counts[OnDevice].promised)
}

// comparable leaves out what changes by itself.
func (d Demand) comparable() Demand {
	d.Free, d.Idle = nil, min(d.Idle, 1)
	return d
}

func (d Demand) withoutAmounts() Demand {
	d.Need, d.Data, d.Held, d.Cached, d.Host, d.HostHeld = 0, 0, 0, 0, 0, 0
	return d.comparable()
}

func apart(a, b uint64) uint64 { return max(a, b) - min(a, b) }
