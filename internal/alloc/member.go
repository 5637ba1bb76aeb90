package alloc

import (
	"context"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
)

// A member's pool tells its arbiter what it needs (demand.go), waits for its grant
// where it lacks room (ask.go), and gives way or comes back as it is told (follow.go).

// membership is a pool's standing with its arbiter. The pool's lock guards it.
type membership struct {
	arbiter Arbiter    // nil unless the process is a member
	card    DeviceInfo // known before the pool opens, once it has asked for a context
	joined  bool       // an arbiter is in charge
	order   Order      // its latest, whose Number is zero before the first

	asked uint64
	// wokeAt is the value of asked at which the arbiter heard that the program was idle no longer.
	wokeAt uint64
	told   Demand
	free   *uint64 // what the card had free before there was a context; told once

	wanted    uint64 // by the requests that have asked for a larger grant
	waiters   int    // the threads that wait for an order
	recalls   int    // the calls that want paused data back
	gateAsked bool   // the arbiter has heard of the work that waits at the gate

	hasContext bool
	driverRoom uint64 // asked for on the driver's behalf
	roomLapses timer
	roomEnded  time.Duration // a pool that is not open has been idle since

	size      workingSet
	following following
}

func (m *membership) answered(ask uint64) bool { return m.order.Number != 0 && m.order.Answers >= ask }

// complete reports whether the order will bring no more memory.
func (m *membership) complete() bool {
	return m.order.Bytes >= m.order.Goal && m.order.Host >= m.order.HostGoal
}

// SetArbitrated says that an arbiter has taken charge, and is to be told everything afresh, or that
// there is none. Without one, no gate stays shut for sharing and each pool follows its own policy.
func (e *Engine) SetArbitrated(joined bool) {
	e.poolsMu.Lock() // so that no new pool misses it
	e.arbitrated.Store(joined)
	e.poolsMu.Unlock()
	// A closed engine has nothing to share.
	_ = e.eachPool(AllDevices, func(p *pool) error {
		m := &p.share
		m.joined, m.told, m.gateAsked = joined, Demand{}, false
		p.obey(Order{})
		return nil
	})
}

// Obey takes an order for one device. It returns at once, and the pool acts on a timer.
func (e *Engine) Obey(device int, order Order) {
	if p := e.existing(device); p != nil {
		_ = p.locked(func(p *pool) error { // nor has a closed pool anything to obey
			if p.share.joined {
				p.obey(order)
			}
			return nil
		})
	}
}

func (p *pool) obey(order Order) {
	if order.Refusal != "" && p.share.order.Number == 0 && p.device != nil {
		p.log.Warn("a new arbiter does not give what this process was started with", "cause", order.Refusal)
	}
	p.share.order = order
	p.budget.grant = grant{given: order.Number != 0, bytes: order.Bytes, host: order.Host, forDriver: p.budget.grant.forDriver}
	p.wakeSleepers()
	if p.device != nil {
		p.noticeTraffic()
		p.followIn(0)
	}
}

// Reach is what a member could still allocate on a device if all others gave way. It opens the pool.
// Unless shared, there is no arbiter, and the card's free memory is the answer.
func (e *Engine) Reach(device int) (bytes uint64, shared bool, err error) {
	if e.wiring.Arbiter == nil {
		return 0, false, nil
	}
	err = e.withOpenPool(device, func(p *pool) error {
		p.measure()
		bytes, shared = above(p.share.order.Reach, above(p.share.size.pages, p.keptOnHost())+p.budget.charged), p.budget.grant.given
		return nil
	})
	return bytes, shared, err
}

// keptOnHost is the live data that a rule or a pause keeps off the card.
func (p *pool) keptOnHost() uint64 {
	switch {
	case p.quiet.paused:
		return p.liveOnHost()
	case p.host == 0 || p.mover.busy() || !p.quiet.mayMove():
		return p.share.size.staying
	}
	return above(p.liveOnHost(), p.movableBytes(OnHost))
}

// lookAtCard learns what the arbiter needs to know of a card on which the pool has no context.
func (p *pool) lookAtCard() error {
	var card DeviceInfo
	var free *uint64
	err := p.unlocked(func() (err error) {
		card, free, err = p.share.arbiter.Look(p.ordinal)
		return err
	})
	if err == nil && !card.HostPages {
		err = invalid.Errorf("this driver cannot back device addresses with host memory, so the card cannot be shared: " +
			"upgrade it, or leave out --share")
	}
	if err == nil {
		p.share.card, p.share.free = card, free
	}
	return err
}

// awaitOrders returns once done is true, no arbiter is in charge, or the wait has been too long.
func (p *pool) awaitOrders(ctx context.Context, done func() bool) error {
	p.share.waiters++
	defer func() { p.share.waiters-- }()
	p.readClock()
	for end := p.now + maxPatience; p.share.joined && !done() && p.now < end; p.readClock() {
		if err := p.sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return nil
}
