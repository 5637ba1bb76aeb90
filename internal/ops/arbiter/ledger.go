package arbiter

import (
	"cmp"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
)

// This file turns goals into orders. Memory goes to one member only once another has
// really given it up, and piece by piece, so that one's copy out overlaps the other's copy in.

// claim is the most that the seat may be holding. A silent one is taken at its last word.
func (s *seat) claim() (card, host uint64) {
	if s.silent {
		return s.demand.Held, s.demand.HostHeld
	}
	return max(s.demand.Held, s.exposed), max(s.demand.HostHeld, s.hostExposed)
}

// A purse is what nobody has a claim to.
type purse struct {
	cards []uint64 // by card.index
	host  uint64
	// switching is set while some member is taking what it waits for.
	switching bool
}

// draw returns as much of goal as a seat with that claim can have now.
func draw(free *uint64, claim, goal uint64) uint64 {
	taken := min(above(goal, claim), *free)
	*free -= taken
	return min(goal, claim+taken)
}

func (a *Arbiter) handOut() {
	free := purse{cards: make([]uint64, len(a.cards)), host: a.hostBudget()}
	kept := make([]uint64, len(a.cards))
	for i, c := range a.question.Cards {
		free.cards[i] = c.Room
	}
	for _, s := range a.seats {
		card, host := s.claim()
		at := s.card.index
		free.cards[at], free.host = above(free.cards[at], card), above(free.host, host)
		kept[at] += s.keepsForGood()
		free.switching = free.switching || (s.demand.Waiting && !s.goal.Wait && !s.silent)
	}
	// Those that wait, and those whose giving way they wait for, come before any growth or preparing.
	urgent := func(s *seat) bool { return (s.demand.Waiting && !s.goal.Wait) || s.demand.Held > s.goal.Bytes }
	for _, first := range []bool{true, false} {
		for _, s := range a.seats {
			if urgent(s) == first {
				a.order(s, &free, above(a.question.Cards[s.card.index].Room, kept[s.card.index]-s.keepsForGood()))
			}
		}
	}
}

func (s *seat) keepsForGood() uint64 { return max(s.guarantee, s.demand.Anchored) }

func (a *Arbiter) order(s *seat, free *purse, reach uint64) {
	card, host := s.claim()
	terms := alloc.Terms{
		Number: s.sent.Number, Answers: s.demand.Asked, Wait: s.goal.Wait, Reach: reach,
		Goal: s.goal.Bytes, Bytes: draw(&free.cards[s.card.index], card, s.goal.Bytes),
		HostGoal: s.goal.Host, Host: draw(&free.host, host, s.goal.Host),
		Ready: min(s.goal.Ready, s.card.total), Shadow: min(s.goal.Shadow, s.card.total),
	}
	// One that has its pages need not hear of each switch.
	terms.Switching = free.switching && terms.Ready > 0 && s.demand.HostHeld < s.demand.Host+terms.Ready
	if terms.Wait && s.member.job.stillStopping() {
		terms.Bytes = max(terms.Bytes, min(s.sent.Bytes, s.demand.Held)) // if one fails to stop, all go on as they were
	}
	s.heldUp = s.heldUp || (s.demand.Waiting && (terms.Wait || terms.Bytes < min(terms.Goal, s.demand.Need)))
	if terms != s.sent || s.sent.Number == 0 {
		if terms.Number == 0 || terms.Bytes < s.sent.Bytes || terms.Host < s.sent.Host {
			terms.Number++
		}
		if terms.Goal != s.sent.Goal || terms.Wait != s.sent.Wait {
			a.counters.Grants++
		}
		s.sent, s.exposed, s.hostExposed = terms, max(s.exposed, terms.Bytes), max(s.hostExposed, terms.Host)
		s.member.send(s.device, alloc.Order{Terms: terms, Refusal: s.refusal, Neighbours: s.neighboursIfShort()})
	}
	s.noteDebt(a.now)
}

// stillStopping reports whether some rank of several is not quiet yet.
func (j *job) stillStopping() bool {
	return len(j.members) > 1 && slices.ContainsFunc(j.members, func(m *Member) bool {
		return slices.ContainsFunc(m.seats, func(s *seat) bool { return !s.demand.Quiet && s.demand.Held > 0 })
	})
}

// neighboursIfShort is for the report of a request that may be about to fail.
func (s *seat) neighboursIfShort() (largest []alloc.Neighbour) {
	const shown = 8
	if s.demand.Wanted == 0 || s.goal.Wait || s.goal.Bytes >= s.demand.Need {
		return nil
	}
	for _, other := range s.card.seats {
		if d := &other.demand; other != s && d.Held+d.Host > 0 {
			largest = append(largest, alloc.Neighbour{PID: other.member.PID, Name: other.member.Name, Held: d.Held, Host: d.Host})
		}
	}
	slices.SortStableFunc(largest, func(a, b alloc.Neighbour) int { return cmp.Compare(b.Held+b.Host, a.Held+a.Host) })
	return largest[:min(len(largest), shown)]
}
