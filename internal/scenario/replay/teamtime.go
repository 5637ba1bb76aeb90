package replay

import (
	"errors"
	"math"
	"time"
)

// This file lets time pass for a team.

const forever = time.Duration(math.MaxInt64)

// A standstill is a replay in which members and arbiter answer each other for ever, with no time passing.
type standstill struct {
	at      time.Duration
	effects int
}

// mostAtOnce is far above the few rounds in which 256 members settle.
const mostAtOnce = 100_000

var errStandstill = errors.New("the grants never settle: each answer of the arbiter's policy changes what a member asks, and no time passes")

// lasts counts an effect, and reports whether it is one too many.
func (s *standstill) lasts(now time.Duration) bool {
	if now != s.at {
		s.at, s.effects = now, 0
	}
	s.effects++
	return s.effects == mostAtOnce
}

// passUntil lets time pass up to end, or until done, which may be nil, is true.
func (g *team) passUntil(end time.Duration, done func() bool) error {
	for done == nil || !done() {
		// The end of someone's work is an event, though no timer stands for it, so no tick before it is left out.
		stop := min(end, g.nextEndOfWork())
		g.clock.beginSleep(stop - g.clock.Elapsed())
		fired := true
		for effects := g.effects; fired && g.effects == effects; {
			fired = g.clock.AdvanceToTimer(stop)
		}
		if err := g.ctx.Err(); err != nil {
			return err
		}
		if !fired && stop == end {
			break
		}
	}
	g.clock.beginSleep(0)
	return nil
}

// nextEndOfWork is the first moment at which a process may have run all its kernels.
func (g *team) nextEndOfWork() time.Duration {
	now, soonest := g.clock.Elapsed(), forever
	for _, m := range g.alive {
		if left := m.progress().Left; left > 0 && !m.program.Gate().Traffic().Waiting {
			soonest = min(soonest, now+left)
		}
	}
	return soonest
}

// await lets time pass until done. That may rightly take as long as others work, and fails once nobody has for longestWait.
func (g *team) await(done func() bool) error {
	for {
		before := g.workedInAll()
		if err := g.passUntil(g.clock.Elapsed()+longestWait, done); err != nil || done() {
			return err
		}
		if g.workedInAll() == before {
			return g.neverDone()
		}
	}
}

func (g *team) workedInAll() (sum time.Duration) {
	for _, m := range g.alive {
		sum += m.progress().Worked
	}
	return sum
}
