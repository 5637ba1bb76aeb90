package alloc

import (
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A tally is the live memory of one client or tag.
type tally struct {
	name       string
	live, peak uint64
	number     uint64 // in order of first use
	rank       rank   // in bySize
}

// A tallySet keeps its tallies in order of first use, so that a policy sees the same every run,
// and by size, so that the largest of very many cost no sort. Call accounts.rank before reading it.
type tallySet struct {
	byName map[string]*tally
	all    []*tally
	bySize ranking[*tally]
	made   uint64
	inUse  int // those with live memory
}

func (s *tallySet) of(name string) *tally {
	t := s.byName[name]
	if t == nil {
		if s.byName == nil {
			s.byName = map[string]*tally{}
		}
		s.made++
		t = &tally{name: name, number: s.made}
		s.byName[name] = t
		s.all = append(s.all, t)
	}
	return t
}

// rank orders tallies by live memory, the empty ones by their peaks, and then the older first.
func (s *tallySet) rank(t *tally) {
	now := rank{t.live, t.peak * bit(t.live == 0), ^t.number}
	if now == t.rank {
		return
	}
	s.inUse += int(bit(t.live > 0)) - int(bit(t.rank[0] > 0))
	s.bySize.remove(t.rank)
	s.bySize.put(now, t)
	t.rank = now
}

func (s *tallySet) dropEmpty() {
	s.all = slices.DeleteFunc(s.all, func(t *tally) bool {
		if t.live == 0 {
			delete(s.byName, t.name)
			s.bySize.remove(t.rank)
		}
		return t.live == 0
	})
}

// eachOfLargest visits up to count tallies: all in order of first use, or else the largest first.
func (s *tallySet) eachOfLargest(count int, visit func(*tally)) {
	if len(s.all) <= count {
		for _, t := range s.all {
			visit(t)
		}
		return
	}
	for t := range s.bySize.highestFirst {
		if count--; count < 0 {
			return
		}
		visit(t)
	}
}

// largest fills list with as many of the tallies in use as a policy is shown.
func (s *tallySet) largest(list []wire.Usage) []wire.Usage {
	list = list[:0]
	s.eachOfLargest(wire.MaxUsages, func(t *tally) {
		if t.live > 0 {
			list = append(list, wire.Usage{Name: t.name, Live: t.live})
		}
	})
	return list
}

func (s *tallySet) usages(count int) map[string]Usage {
	usages := make(map[string]Usage, min(count, len(s.all)))
	s.eachOfLargest(count, func(t *tally) { usages[t.name] = Usage{Live: t.live, PeakLive: t.peak} })
	return usages
}
