package alloc

import "time"

// This file carries out a member's orders. It runs on timers, one step at a time, and never
// waits for the arbiter: each new order starts it again.

const (
	// busyLook is how often a member at work looks at its gate, and so how soon it is known to be idle.
	busyLook = 100 * time.Millisecond
	// afterInterrupt is how long a program that the user has interrupted may go on out of turn.
	afterInterrupt = 2 * time.Second
)

// following is how far a pool has got with its orders.
type following struct {
	step    timer
	running bool
	called  bool // while it was running, so another step is due
	moving  bool
	// displaced is set while data that left for the arbiter may still be on the host.
	displaced bool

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
	case p.hasRoomForDisplaced():
		m.following.displaced = false
		return p.restoreBatch()
	}
	m.following.blockedSince = 0
	p.getReady()
	return false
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
