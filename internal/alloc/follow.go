package alloc

import (
	"errors"
	"time"
)

// This file carries out a member's orders. It runs on timers, one step at a time, and never
// waits for the arbiter: each new order starts it again.

const (
	// busyLook is how often a member at work looks at its gate, and so how soon it is known to be idle.
	busyLook = 100 * time.Millisecond
	// afterInterrupt is how long a program that the user has interrupted may go on out of turn.
	afterInterrupt = 2 * time.Second
	// hostPatience is under the time after which the arbiter takes a member for silent.
	hostPatience = 4 * time.Second
	// readyPages is how many host pages are made ahead in one step: a tenth of a second's worth.
	readyPages = 16
)

// following is how far a pool has got with its orders.
type following struct {
	step    timer
	running bool
	called  bool // while it was running, so another step is due
	moving  bool

	// stuck is why the pool cannot give way, until stuckUntil at the least.
	stuck         string
	unquiet       bool
	stuckUntil    time.Duration
	stuckInARow   uint
	blockedSince  time.Duration // when a capture first kept the gate open, or zero
	excusedUntil  time.Duration
	hostLagsSince time.Duration
	hostAsk       uint64 // made when the grant of host memory was found too small, or zero

	// While data comes back: since when less than a batch has been on offer, or the card has lagged behind the grant.
	tricklesSince, lagsSince time.Duration
}

func (p *pool) followIn(d time.Duration) { p.schedule(&p.share.following.step, d, p.follow) }

// lookAsMember is what a member does on the watch's timer.
func (p *pool) lookAsMember() {
	p.lookAtGate()
	p.ageWorkingSet()
	if f := &p.share.following; f.stuck != "" && p.now >= f.stuckUntil && (!f.unquiet || p.mayHush()) {
		f.stuck, f.unquiet = "", false
	}
	p.follow()
}

func (p *pool) follow() {
	f := &p.share.following
	if f.running {
		f.called = true
		p.tellChanges() // or a long move would count as silence
		return
	}
	f.running = true
	for again := true; again && !p.closed && p.engine.background.Err() == nil; {
		order, asked := p.share.order.Terms, p.share.asked
		f.called = false
		again = p.followStep() || f.called || order != p.share.order.Terms || asked != p.share.asked
	}
	if f.running, f.moving = false, false; !p.closed {
		p.tellChanges()
	}
}

// followStep reports whether it has changed something, so that another step may be due.
func (p *pool) followStep() bool {
	m := &p.share
	p.catchUp()
	p.noticeTraffic()
	if !m.joined {
		if p.workWaits() {
			p.wakeUp()
		}
		return false
	}
	if p.latch.asleep && !m.gateAsked && p.workWaits() {
		m.gateAsked = true
		p.ask()
	}
	m.gateAsked = m.gateAsked && p.latch.asleep
	if p.tellNews(); m.order.Number == 0 {
		return false
	}
	if p.shedHost(); p.liveExcess() == 0 {
		m.following.hostAsk, m.following.hostLagsSince = 0, 0
	}
	mustHold := m.order.Wait && !p.latch.asleep && !p.latch.suspended && p.now >= m.following.excusedUntil
	switch {
	case (mustHold || p.liveExcess() > 0) && m.following.stuck == "":
		// An order that was meant for an idle program does not bind one that has begun to work.
		return m.answered(m.wokeAt) && p.yield(mustHold)
	case p.latch.asleep && !p.idleness.idle:
		return !m.order.Wait && p.comeBack()
	}
	m.following.blockedSince = 0
	p.getReady()
	return false
}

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
		if err := p.prepareHostFor(firstPages(p.movable(OnDevice), size, true), what.stop); err != nil {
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
		f.stuckInARow = 0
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

// comeBack restores what has been granted so far, and lets the work in once no more will come.
func (p *pool) comeBack() bool {
	m, f := &p.share, &p.share.following
	if p.mover.busy() {
		return p.awaitMover(p.engine.background) == nil
	}
	var left uint64
	if !p.parked() && p.quiet.mayMove() {
		left = totalSize(p.movable(OnHost))
	}
	last := m.answered(m.asked) && m.order.Bytes >= m.order.Goal
	if room := p.obtainable(OnDevice); left > 0 && room >= smallPage {
		// Each batch costs a question to the policy, so a few large ones beat many small ones.
		if !last && room < min(left, max(left/8, piece)) && !p.lasted(&f.tricklesSince, choreDelay) {
			return false
		}
		if f.tricklesSince = 0; p.restoreBatch() {
			return true
		}
	}
	cardLags := above(p.budget.granted(), p.pages.counts[OnDevice].inUse()) >= p.obtainable(OnDevice)+largePage
	if !m.answered(m.asked) || m.order.Wait || (left > 0 && (!last || (cardLags && !p.lasted(&f.lagsSince, cardLag)))) {
		return false
	}
	f.lagsSince, f.tricklesSince, m.gateAsked, p.latch.asleep = 0, 0, false, false
	p.reopen()
	p.wakeSleepers()
	return true
}

// lasted reports whether it has been asked for d since *since was zero. If not, another step follows soon.
func (p *pool) lasted(since *time.Duration, d time.Duration) bool {
	if *since == 0 {
		*since = max(p.now, 1)
	}
	if p.now-*since >= d {
		return true
	}
	p.followIn(choreDelay)
	return false
}

// restoreBatch reports whether anything came back.
func (p *pool) restoreBatch() bool {
	m, interrupts := &p.share, p.engine.gate.interrupts.Load()
	m.following.moving = true
	what := move{to: OnDevice, stop: func() bool { return m.order.Wait || p.engine.gate.interrupts.Load() != interrupts }}
	moved, _, err := p.moveBehindGate(p.engine.background, what, everything)
	if err != nil && !p.closed {
		p.log.Warn("cannot bring all data back from the host, where it stays usable", "error", err)
	}
	m.following.moving = false
	return moved > 0 && err == nil
}

// hostToKeep is what no tick may take HostHeld below. A member that may have to give way keeps
// pages for all its data if it has them, since each switch needs a different number.
func (p *pool) hostToKeep() uint64 {
	m := &p.share
	if m.order.Ready == 0 && !m.order.Wait {
		return p.hostKept
	}
	return min(max(p.hostKept, max(m.size.pages, m.size.peak, m.size.lastPeak)+piece), p.budget.grant.host)
}

// shedHost gives up the host pages that are over the grant and hold no live data.
func (p *pool) shedHost() {
	most, host := p.budget.grant.host, &p.pages.counts[OnHost]
	if host.kept() <= most {
		return
	}
	if host.inUse() > most {
		p.dropShadows()
	}
	p.releaseInTurns(OnHost, above(most, largePage-1)) // a release rounds down
}

// getReady makes a few host pages ahead, or once there are enough, the shadows.
func (p *pool) getReady() {
	order, host := p.share.order.Terms, &p.pages.counts[OnHost]
	if order.Ready+order.Shadow == 0 || order.Switching || p.mover.busy() {
		return
	}
	before := host.kept()
	err := p.keepHost(p.liveOnHost()+order.Ready+largePage, readyPages, func() bool { return p.share.order.Terms != order || p.workWaits() })
	if err == nil && host.kept() > before {
		p.followIn(0)
	} else if err == nil && p.share.order.Terms == order && order.Shadow > 0 {
		err = p.shadow(min(order.Shadow, p.pages.counts[OnDevice].inUse()))
	}
	if err != nil && p.engine.background.Err() == nil {
		p.log.Warn("cannot get ready to give way", "error", err)
	}
}
