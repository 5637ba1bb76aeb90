package alloc

import (
	"slices"
	"time"
)

// A timer runs one function at a time under the pool's lock.
type timer struct {
	stop func()
	turn uint64 // tells a call that was on its way when the timer was stopped
}

func (t *timer) cancel() {
	if t.stop != nil {
		t.stop()
	}
	t.stop = nil
	t.turn++
}

func (p *pool) schedule(t *timer, d time.Duration, f func()) {
	t.cancel()
	turn := t.turn
	t.stop = p.engine.clock.AfterFunc(d, p.inBackground(func() {
		if t.turn == turn {
			t.stop = nil
			f()
		}
	}))
}

// inBackground wraps f for a goroutine of the clock's. It runs under the pool's lock, unless timers have ended.
func (p *pool) inBackground(f func()) func() {
	return func() {
		if !p.engine.timers.TryRLock() {
			return // StopTicks has begun
		}
		defer p.engine.timers.RUnlock()
		p.mu.Lock()
		defer p.unlock()
		if !p.closed && p.engine.background.Err() == nil {
			f()
		}
	}
}

// StopTicks ends all timers for good, as a process must before it exits: the driver may be gone by the next one.
func (e *Engine) StopTicks() {
	e.stopBackground()
	e.timers.Lock() // waits for those that are under way
	defer e.timers.Unlock()
	if e.gate.Gate == nil {
		return
	}
	// Nothing would wake a sleeping pool any more. A closed one has let go already.
	_ = e.eachOpen(AllDevices, func(p *pool) error {
		p.letProgramGo()
		return nil
	})
}

// choreDelay is how often the pool looks again while pages drain. It is arbitrary.
const choreDelay = 20 * time.Millisecond

func (p *pool) scheduleChores() {
	due := p.pages.counts[OnDevice].draining > 0 || p.pages.counts[OnHost].draining > 0 || len(p.mover.unmapped) > 0 ||
		(p.over && p.pages.counts[OnDevice].cached > 0)
	if due && p.chores.stop == nil {
		p.schedule(&p.chores, choreDelay, p.doChores)
	}
}

func (p *pool) doChores() {
	if err := p.mover.remap(); err != nil {
		p.log.Debug("still cannot map live data", "error", err)
	}
	p.catchUp()
	p.fillFloor()
	eventless := func(s *span) bool { return !s.fence.waitable(nil) }
	if slices.ContainsFunc(p.ranges.stale, eventless) && p.quiet.timersMaySynchronize() {
		if waited, err := p.synchronize(); waited && err == nil {
			p.ranges.reap()
		}
	}
}
