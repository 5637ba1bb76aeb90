package alloc

import (
	"errors"
	"time"
)

// This file has a member give way.

// hostPatience is under the time after which the arbiter takes a member for silent.
const hostPatience = 4 * time.Second

// liveExcess is the live data that must leave for the pool to be within its grant.
func (p *pool) liveExcess() uint64 {
	if !p.budget.grant.given {
		return 0
	}
	return above(p.pages.counts[OnDevice].inUse(), p.budget.granted())
}

// yield moves out what is over the grant, and keeps the gate shut if the program is to wait or is idle.
func (p *pool) yield(mustHold bool) bool {
	m, f, ctx := &p.share, &p.share.following, p.engine.background
	if p.mover.busy() {
		return p.awaitMover(ctx) == nil
	}
	what := move{to: OnHost, releaseEach: true, stop: func() bool { return ctx.Err() != nil || !m.joined || p.budget.overGrant() == 0 }}
	if size := p.liveExcess(); size > 0 && p.quiet.mayMove() {
		// With the gate still open, since making a page takes twenty times as long as copying it.
		if err := p.prepareHostFor(p.likelyToMove(OnDevice, size), what.stop); err != nil {
			return p.getStuck(err, false)
		}
		p.noticeTraffic()
		if mustHold = mustHold && m.order.Wait; !mustHold && (p.liveExcess() == 0 || p.awaitsHost()) {
			return false
		}
	}
	unhush, err := p.hushToYield()
	if unhush == nil {
		return err != nil && p.getStuck(err, true)
	}
	defer unhush()
	if p.noticeTraffic(); m.joined && !p.latch.asleep && (m.order.Wait && p.now >= f.excusedUntil || p.idleness.idle) {
		p.fallAsleep()
	}
	size := p.liveExcess()
	if size == 0 || p.awaitsHost() {
		return mustHold
	}
	what.unmapped, f.moving = p.latch.asleep, true
	moved, err := p.moveChosen(ctx, what, size)
	if f.moving = false; p.closed {
		return false
	}
	p.passFences() // of what other threads have freed meanwhile
	if err != nil || (moved == 0 && p.liveExcess() > 0 && !p.awaitsHost() && !p.asksForHost()) {
		return p.getStuck(errors.Join(err, errors.New(p.whyItStays(nil))), false)
	}
	if moved > 0 { // rests must grow, or several members would be stuck by turns and never all at once
		f.stuckInARow, f.displaced = 0, true
	}
	return moved > 0
}

// awaitsHost reports whether nothing can leave until others have given up more host memory.
// That is not waited for without end, since they may be waiting for this pool's memory first.
func (p *pool) awaitsHost() bool {
	m := &p.share
	if m.order.Host >= m.order.HostGoal || p.obtainable(OnHost)+p.shadows.bytes >= largePage {
		m.following.hostLagsSince = 0
		return false
	}
	return !p.lasted(&m.following.hostLagsSince, hostPatience)
}

// asksForHost reports whether an answer may yet bring host memory, since the order may be from before the pool grew.
func (p *pool) asksForHost() bool {
	m, f := &p.share, &p.share.following
	if f.hostAsk == 0 && p.budget.hostGrantLeft() < largePage {
		m.asked++
		f.hostAsk = m.asked
	}
	return f.hostAsk != 0 && !m.answered(f.hostAsk)
}

// hushToYield returns neither if it will be tried again soon.
func (p *pool) hushToYield() (unhush func(), err error) {
	f := &p.share.following
	switch {
	case !p.gated():
		return nil, p.whyNoGate()
	case p.quiet.capturing():
		err = errCaptureGoingOn
	case !p.mayHush():
		return nil, p.latch.lastFailure
	default:
		// A capture that was declared meanwhile could never end behind a shut gate.
		if unhush, err = p.hush(p.engine.background); err == nil && p.quiet.book.anyDeclared() {
			unhush()
			unhush, err = nil, errCaptureGoingOn
		}
	}
	if !errors.Is(err, errCaptureGoingOn) {
		f.blockedSince = 0
		return unhush, err
	}
	if f.blockedSince == 0 {
		f.blockedSince = max(p.now, 1)
	}
	if p.now-f.blockedSince >= shutPatience {
		return nil, err
	}
	p.followIn(choreDelay) // most captures are over within milliseconds
	return nil, nil
}

// getStuck has the arbiter count the pool's memory as outside for a while. It returns false, as the step that got stuck does.
func (p *pool) getStuck(cause error, unquiet bool) bool {
	f := &p.share.following
	f.stuck, f.unquiet, f.stuckUntil, f.blockedSince = cause.Error(), unquiet, p.now, 0
	if !unquiet { // the gate has a rest of its own
		f.stuckUntil += min(shutPatience<<min(f.stuckInARow, 8), maxShutRest)
		f.stuckInARow++
	}
	return false
}
