package main

import "github.com/gpupolicy/gpupolicy/sdk"

// This file shares out the cards.

const (
	largePage = 16 * sdk.MiB
	// growthStep keeps small changes in one member from changing the grants of all.
	growthStep = 256 * sdk.MiB
)

func (r *round) grantLeast() {
	for i := range r.Members {
		m := &r.Members[i]
		r.grants[i].Bytes = m.Least
		r.cards[m.Card].left = above(r.cards[m.Card].left, m.Least)
	}
}

// raise grants a member up to bytes, as far as its card has room.
func (r *round) raise(i int, bytes uint64) {
	c, grant := &r.cards[r.Members[i].Card], &r.grants[i]
	more := min(above(bytes, grant.Bytes), c.left)
	grant.Bytes, c.left = grant.Bytes+more, c.left-more
}

// sumNeeds leaves in the scratch of each of a job's cards what the job needs there beyond its least.
func (r *round) sumNeeds(j *job) {
	for i := j.first; i < j.end; i++ {
		r.cards[r.Members[i].Card].scratch = 0
	}
	for i := j.first; i < j.end; i++ {
		r.cards[r.Members[i].Card].scratch += above(r.Members[i].Need, r.grants[i].Bytes)
	}
}

func (r *round) mayRun(j *job) bool {
	r.sumNeeds(j)
	for i := j.first; i < j.end; i++ {
		if c := &r.cards[r.Members[i].Card]; c.taken && c.scratch > c.left {
			return false
		}
	}
	return true
}

// grantNeed follows mayRun. Ranks that do not fit on their card each get the same share of their need.
func (r *round) grantNeed(j *job) {
	for i := j.first; i < j.end; i++ {
		c, lacking := &r.cards[r.Members[i].Card], above(r.Members[i].Need, r.grants[i].Bytes)
		part := lacking
		if c.scratch > c.left {
			part = sdk.ShareOf(float64(lacking)/float64(c.scratch), c.left)
		}
		c.scratch, c.taken = c.scratch-lacking, c.taken || lacking > 0
		c.growing++
		r.raise(i, r.grants[i].Bytes+part)
	}
}

func (j *job) runs() bool { return j.standing != resting && j.standing != queued }

// shareOutRest gives what the running jobs leave. What comes last here is taken away first.
func (r *round) shareOutRest() {
	// With a little more than its peak, a pool need not move its cache about at every step.
	r.each(func(j *job, i int, m *sdk.Member) {
		if cushion := m.Need/50 + 2*largePage; j.runs() && m.Need > 0 && cushion <= r.hostSpare {
			r.hostSpare -= cushion
			r.raise(i, m.Need+cushion)
		}
	})
	r.each(func(_ *job, i int, m *sdk.Member) { r.raise(i, onCard(m)) })
	r.each(func(_ *job, i int, m *sdk.Member) {
		if !r.isShort(m.Card) { // data that had left may come back
			r.raise(i, min(m.Data, m.Need))
		}
	})
	r.each(func(_ *job, i int, m *sdk.Member) { r.raise(i, m.Held) })
	// Room that nobody uses lets those at work grow without asking.
	r.each(func(j *job, i int, m *sdk.Member) {
		if c := &r.cards[m.Card]; j.runs() {
			more := r.grants[i].Bytes + c.left/c.growing
			c.growing--
			r.raise(i, more-more%growthStep)
		}
	})
}

// each visits the members in the order of their jobs.
func (r *round) each(visit func(j *job, index int, m *sdk.Member)) {
	for _, j := range r.jobs {
		for i := j.first; i < j.end; i++ {
			visit(j, i, &r.Members[i])
		}
	}
}

func (r *round) isShort(card uint32) bool { return r.shortBy(card) > 0 }

func (r *round) shortBy(card uint32) uint64 {
	return above(r.cards[card].data-r.cards[card].spilled, r.Cards[card].Room)
}
