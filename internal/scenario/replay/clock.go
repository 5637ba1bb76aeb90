package replay

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// resolution bounds how late a sleepClock fires a timer: by less than
// 1/resolution of the time since the last effect. It is finer than a plot's
// Buckets, and leaves 5,000 ticks exact on either side of those that are left out.
const resolution = 2500

// sharedResolution takes its place on a shared card, where every member has timers. What they tell each other is never late.
const sharedResolution = 250

// A sleepClock is the engine's clock in a replay. It leaves out most ticks in
// the middle of a long sleep: 100 days have 8.6 million ticks of a second, and
// nearly all of them do nothing.
//
// It leaves ticks out by firing a timer a whole number of its periods late, so
// the remaining ticks come at moments at which they would have come anyway. The
// delay grows with the time since the last effect, and shrinks again towards the
// end of the sleep, so that the next step finds the pool as exact ticks leave it.
type sleepClock struct {
	*simgpu.Clock
	// totals reads the pool's figures. A timer that changes them has had an effect.
	totals func() engine.Totals
	*lull
}

// A lull is a stretch in which nothing happens. The clocks of one card's members and arbiter share it.
type lull struct {
	// lastEffect and sleepEnd are readings of Elapsed. The start of a sleep counts as an effect.
	lastEffect, sleepEnd time.Duration

	// onEffect is nil unless the card is shared. There, one member's effect
	// concerns the others, so their late timers are kept to be hurried.
	onEffect func()
	late     []*lateTimer
}

// A lateTimer was due at since, and fires a whole number of periods after that.
type lateTimer struct {
	since, period time.Duration
	fire, cancel  func()
}

// beginSleep says that no step comes for d. Outside a sleep, every timer is on time.
func (c *sleepClock) beginSleep(d time.Duration) {
	c.noteEffect()
	c.sleepEnd = c.lastEffect + d
}

func (c *sleepClock) noteEffect() {
	if c.lastEffect = c.Elapsed(); c.onEffect == nil {
		return
	}
	for _, t := range c.late {
		t.cancel()
		c.Clock.AfterFunc(t.period-(c.lastEffect-t.since)%t.period, t.fire)
	}
	c.late = c.late[:0]
	c.onEffect()
}

// AfterFunc decides on a delay only once the timer is due. The engine sets each
// timer from inside the one before, whose effect is not known until it returns.
func (c *sleepClock) AfterFunc(period time.Duration, f func()) (stop func()) {
	var stopped atomic.Bool
	cancel := c.Clock.AfterFunc(period, func() {
		delay := c.delay(period)
		if delay == 0 {
			c.fire(f, period)
			return
		}
		c.postpone(period, delay, func() {
			if !stopped.Load() {
				c.fire(f, period)
			}
		})
	})
	return func() {
		stopped.Store(true)
		cancel()
	}
}

func (c *sleepClock) postpone(period, delay time.Duration, fire func()) {
	if c.onEffect == nil {
		c.Clock.AfterFunc(delay, fire)
		return
	}
	t := &lateTimer{since: c.Elapsed(), period: period, fire: fire}
	c.late = append(c.late, t)
	t.cancel = c.Clock.AfterFunc(delay, func() {
		c.late = slices.DeleteFunc(c.late, func(other *lateTimer) bool { return other == t })
		fire()
	})
}

// delay is how much longer a timer that is due now should wait.
func (c *sleepClock) delay(period time.Duration) time.Duration {
	now := c.Elapsed()
	previous := now - period
	parts := time.Duration(resolution)
	if c.onEffect != nil {
		parts = sharedResolution
	}
	gap := min(previous-c.lastEffect, c.sleepEnd-now) / parts
	if period <= 0 || gap < period {
		return 0
	}
	return gap.Truncate(period) - period
}

func (c *sleepClock) fire(f func(), period time.Duration) {
	before := c.totals()
	// On a shared card, demands and orders travel on timers that are due at once.
	if f(); c.totals() != before || (period <= 0 && c.onEffect != nil) {
		c.noteEffect()
	}
}

// A watchedPolicy tells the clock of the effects that the pool's totals do not show.
type watchedPolicy struct {
	engine.Policy
	clock *sleepClock
}

func (p watchedPolicy) Start() (wire.Instance, error) {
	instance, err := p.Policy.Start()
	if err != nil {
		return nil, err
	}
	return &watchedInstance{Instance: instance, clock: p.clock}, nil
}

type watchedInstance struct {
	wire.Instance
	clock *sleepClock

	// As of the last tick.
	answer   wire.Adjustment
	hostHeld uint64
}

// Tick counts a fault, a new answer and a change in pinned host memory as effects.
func (i *watchedInstance) Tick(pool *wire.Pool, answer *wire.Adjustment) (bool, error) {
	decided, err := i.Instance.Tick(pool, answer)
	if err != nil || *answer != i.answer || pool.HostHeld != i.hostHeld {
		i.clock.lastEffect = i.clock.Elapsed() // onEffect would want the pool's lock, which is held
	}
	i.answer, i.hostHeld = *answer, pool.HostHeld
	return decided, err
}
