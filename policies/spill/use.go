package main

import (
	"math/bits"
	"time"

	"github.com/gpupolicy/gpupolicy/policies/internal/ondemand"
	"github.com/gpupolicy/gpupolicy/sdk"
)

// This file guesses from each block's past when kernels will need it next. All its times are in kernels.

const (
	// A block's Gap shows its rhythm once it has had this many uses, since the first follows its allocation.
	regularUses = 5
	// What was used this lately may still be in the middle of its work.
	justUsed = 8
	// leastFetch is the part of a large block that is worth stopping the program for.
	leastFetch = 64 * sdk.MiB
)

func regular(c *sdk.Candidate) bool { return c.Uses >= regularUses }

// stopped is true of a block that has missed its turn, as a pipeline's stage has once the next one runs.
func stopped(c *sdk.Candidate) bool { return regular(c) && c.Unused > c.Gap }

// fresh is true of a block that nothing has used since it was filled.
func fresh(c *sdk.Candidate) bool { return !regular(c) && c.LongestGap < justUsed }

// nextUse expects a block to keep its rhythm, then to rest as long as it did before, and else to stay unused.
func nextUse(c *sdk.Candidate) uint64 {
	switch {
	case regular(c) && c.Unused <= c.Gap:
		return c.Gap - c.Unused
	case regular(c) && c.Unused <= c.LongestGap:
		return c.LongestGap - c.Unused
	}
	return 2 * c.Unused
}

// bulk is the size from which a block lies mostly on the largest pages. The driver's cost is by the
// page, so on an H100 a GiB of such blocks moves in 26 ms, and a GiB of small ones in 90.
const bulk = 32 * sdk.MiB

func neededLater(a, b *sdk.Candidate) bool {
	if nextUse(a) != nextUse(b) {
		return nextUse(a) > nextUse(b)
	}
	return a.Used < b.Used
}

// leaving orders what may make room for a request. If data cycles, it weighs how long a block would stay away against the cost of its move.
func leaving(p *sdk.Pool, e *sdk.Eviction) sdk.Victims {
	if !cycles(p) {
		return e.Sorted(neededLater)
	}
	var latest uint64
	for i := range e.Candidates {
		latest = max(latest, e.Candidates[i].Used)
	}
	gain := func(c *sdk.Candidate) uint64 {
		away := nextUse(c)
		if p.Kernels == 0 {
			away = uint64(bits.Len64(latest - c.Used)) // an old block may be in use all the same, so age counts for little
		}
		return away * (min(c.Size, bulk) / sdk.MiB)
	}
	return e.Sorted(func(a, b *sdk.Candidate) bool { return gain(a) > gain(b) })
}

// makesWay reports whether wanted will be used twice or more before other is. In a loop over more than
// fits that holds of no two blocks, so a fixed part stays on the host, and is read from there.
func makesWay(other, wanted *sdk.Candidate) bool {
	var rhythm uint64
	if regular(wanted) {
		rhythm = wanted.Gap
	}
	return other.Unused > 2*max(wanted.Gap, wanted.Unused)+justUsed ||
		stopped(other) && nextUse(other) > 2*rhythm+justUsed && !restedWith(other, wanted) ||
		loadedLater(other, wanted)
}

// restedWith is true of blocks that were last used at about the same time, and so will be wanted at about the same time.
func restedWith(other, wanted *sdk.Candidate) bool {
	return max(other.Unused, wanted.Unused)-min(other.Unused, wanted.Unused) <= wanted.Unused/4
}

// loadedLater is for the first pass over a model, which mostly takes its weights in the order of their loading.
func loadedLater(other, wanted *sdk.Candidate) bool {
	return !unwinding.seen && fresh(other) && fresh(wanted) && other.Born > wanted.Born && other.Unused > justUsed
}

// A backward pass also wants blocks that have lain unused since they were made, but the newest first.
var unwinding unwindings

type unwindings struct {
	seen     bool // within longestStep
	at       time.Duration
	lastBorn uint64 // of the fresh block that was wanted last
}

// longestStep is longer than most training steps.
const longestStep = time.Minute

func (u *unwindings) observe(p *sdk.Pool, wanted *sdk.Candidate, trough bool) {
	if fresh(wanted) {
		if trough || wanted.Born < u.lastBorn {
			u.seen, u.at = true, p.Now
		}
		u.lastBorn = wanted.Born
	}
	u.seen = u.seen && p.Now-u.at < longestStep
}

var chosen, others, found []uint32 // reused, so that an answer makes no garbage

// fetch brings back what a kernel wants if room for it will last, and with much room what will be wanted soon.
func fetch(p *sdk.Pool, e *sdk.Eviction) sdk.Victims {
	var first *sdk.Candidate // the largest of the wanted
	var size uint64
	chosen = chosen[:0]
	for i := range e.Candidates {
		if c := &e.Candidates[i]; c.Wanted {
			if chosen, size = append(chosen, uint32(i)), size+c.Size; first == nil || c.Size > first.Size {
				first = c
			}
		}
	}
	if first == nil {
		return sdk.Victims{NoOpinion: true}
	}
	// Room that the job has needed lately would soon be taken back. Much of it is a step's trough, which is worth a round trip.
	inUse := p.Held - p.Cached
	lasting, trough := ondemand.Above(e.Room, p.RecentInUse-inUse), e.Room >= inUse/3
	if trough {
		lasting = e.Room
	}
	unwinding.observe(p, first, trough)
	others = others[:0]
	if lasting < size {
		for _, i := range those(e, func(c *sdk.Candidate) bool { return !c.OnHost && makesWay(c, first) },
			func(a, b *sdk.Candidate) bool { return leavesBefore(a, b, first) }) {
			if lasting < size {
				others, lasting = append(others, i), lasting+e.Candidates[i].Size
			}
		}
	}
	if lasting < min(size, leastFetch) {
		return sdk.Victims{NoOpinion: true}
	}
	if trough {
		// What was last used at about the same time will be wanted at about the same time.
		for _, i := range those(e, func(c *sdk.Candidate) bool { return c.OnHost && !c.Wanted && c.Unused <= 2*first.Unused },
			func(a, b *sdk.Candidate) bool { return a.Used > b.Used }) {
			if c := &e.Candidates[i]; size+c.Size <= e.Room/2 {
				chosen, size = append(chosen, i), size+c.Size
			}
		}
	}
	chosen = append(chosen, others...)
	return sdk.Victims{Order: chosen}
}

var few sdk.Eviction

// those is Eviction.Sorted for the few among a whole pool's candidates. The next call overwrites the result.
func those(e *sdk.Eviction, suits func(*sdk.Candidate) bool, before func(a, b *sdk.Candidate) bool) []uint32 {
	found, few.Candidates = found[:0], few.Candidates[:0]
	for i := range e.Candidates {
		if c := &e.Candidates[i]; suits(c) {
			found, few.Candidates = append(found, uint32(i)), append(few.Candidates, *c)
		}
	}
	order := few.Sorted(before).Order
	for n, i := range order {
		order[n] = found[i]
	}
	return order
}

func leavesBefore(a, b, wanted *sdk.Candidate) bool {
	switch laterA, laterB := loadedLater(a, wanted), loadedLater(b, wanted); {
	case laterA && laterB:
		return a.Born > b.Born
	case laterA != laterB:
		return laterA
	}
	return neededLater(a, b)
}
