package arbiter

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// This file checks an allotment. Whatever a policy says, each seat gets its least, no card
// or host budget is given out twice, and a job runs or waits as a whole.

// hostRounding is for the pages that a move rounds up to.
const hostRounding = 64 * units.MiB

func (a *Arbiter) setGoals() {
	for i, s := range a.seats {
		s.goal = a.allotment.Grants[i]
		s.goal.Bytes = min(s.goal.Bytes, s.card.total)
	}
	for rest := a.seats; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].member.job == rest[0].member.job {
			n++
		}
		keepTogether(rest[:n])
		rest = rest[n:]
	}
	for _, c := range a.cards {
		c.rationLeasts()
		cutToFit(c.seats, c.room(), func(s *seat) (*uint64, uint64) { return &s.goal.Bytes, s.least })
	}
	for _, s := range a.seats {
		s.goal.Host = min(cmp.Or(s.goal.Host, s.demand.Data+hostRounding), a.options.HostTotal)
	}
	cutToFit(a.seats, a.hostBudget(), func(s *seat) (*uint64, uint64) { return &s.goal.Host, s.staysOnHost() })
}

// rationLeasts serves in order the leasts that the card cannot hold together. A member waits
// for all of its goal, so one that can never be met would hold it for good.
func (c *card) rationLeasts() {
	left, contextAhead := c.room(), false
	for _, s := range c.seats {
		left = above(left, min(s.least, s.demand.Held))
	}
	for _, s := range c.seats {
		held := min(s.least, s.demand.Held)
		forContext := s.demand.Held == 0 && s.demand.Anchored > 0 && !s.silent
		if forContext && contextAhead && s.least > left {
			s.least, s.goal.Bytes, s.goal.Wait = 0, 0, true // that context will take less than it asked for
		}
		s.least, contextAhead = draw(&left, held, s.least), contextAhead || (forContext && !s.goal.Wait)
	}
}

func (a *Arbiter) hostBudget() uint64 {
	return min(cmp.Or(a.allotment.HostBudget, a.options.HostTotal/2), a.options.HostTotal)
}

func keepTogether(job []*seat) {
	wait := !cannotWait(job) && slices.ContainsFunc(job, func(s *seat) bool { return s.goal.Wait })
	for _, s := range job {
		s.goal.Wait = wait
	}
}

// staysOnHost is the host memory that the seat is not about to give up.
func (s *seat) staysOnHost() uint64 {
	switch d := &s.demand; {
	case s.silent:
		return d.HostHeld
	case d.Waiting && d.Quiet && !d.Resuming && !s.goal.Wait:
		return min(d.Host, above(d.Data, min(s.goal.Bytes, d.Need)))
	default:
		return d.Host
	}
}

// cutToFit raises each amount to its least, and cuts what is beyond that in proportion until all fit in room.
func cutToFit(seats []*seat, room uint64, of func(*seat) (amount *uint64, least uint64)) {
	var beyond uint64
	for _, s := range seats {
		amount, least := of(s)
		*amount = max(*amount, least)
		beyond, room = beyond+*amount-least, above(room, least)
	}
	if beyond <= room {
		return
	}
	for _, s := range seats {
		amount, least := of(s)
		high, low := bits.Mul64(*amount-least, room)
		part, _ := bits.Div64(high, low, beyond)
		*amount = least + part
	}
}
