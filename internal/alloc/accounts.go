package alloc

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// accountSweepFloor is how many pairs of client and tag there may be before the empty ones are forgotten.
const accountSweepFloor = 1024

type accountKey struct{ client, tag string }

// An account is one pair of client and tag, with the policy's rules resolved
// for it, so that the fast path matches no names.
type account struct {
	accountKey
	live            uint64
	ofClient, ofTag *tally

	caps       []*ruleCap
	placement  wire.Placement
	roundTo    uint64
	roundSteps uint64
}

// A tally is the live memory of one client or tag.
type tally struct {
	name       string
	live, peak uint64
}

// A ruleCap is what one rule's MaxLive has counted so far.
type ruleCap struct {
	rule *wire.Rule
	live uint64
}

type capKey struct {
	rule int
	accountKey
}

// A tallySet keeps its tallies in order of first use, so that a policy sees the same every run.
type tallySet struct {
	byName map[string]*tally
	all    []*tally
	// leaders caches the largest tallies when there are too many to sort each time. rankedAt is the pool.sequence of that sort.
	leaders  []*tally
	rankedAt uint64
}

// accounts splits a pool's live memory by who asked for it.
type accounts struct {
	byKey         map[accountKey]*account
	last          *account
	clients, tags tallySet
	rules         []wire.Rule
	caps          map[capKey]*ruleCap
	sweepAt       int
}

func (s *tallySet) of(name string) *tally {
	t := s.byName[name]
	if t == nil {
		if s.byName == nil {
			s.byName = map[string]*tally{}
		}
		t = &tally{name: name}
		s.byName[name] = t
		s.all = append(s.all, t)
	}
	return t
}

func (s *tallySet) dropEmpty() {
	s.all = slices.DeleteFunc(s.all, func(t *tally) bool {
		if t.live == 0 {
			delete(s.byName, t.name)
		}
		return t.live == 0
	})
}

// largest fills list with as many of the tallies in use as a policy is shown.
// Sorting thousands is slow, so the last ranking is reused until enough requests have gone by.
func (s *tallySet) largest(list []wire.Usage, sequence uint64) []wire.Usage {
	shown := s.all
	if len(s.all) > wire.MaxUsages {
		if s.leaders == nil || len(s.all) <= accountSweepFloor || sequence-s.rankedAt > uint64(len(s.all))/4 {
			ranked := slices.SortedStableFunc(slices.Values(s.all), func(a, b *tally) int { return cmp.Compare(b.live, a.live) })
			s.leaders, s.rankedAt = append(s.leaders[:0], ranked[:wire.MaxUsages]...), sequence
		}
		shown = s.leaders
	}
	list = list[:0]
	for _, t := range shown {
		if t.live > 0 {
			list = append(list, wire.Usage{Name: t.name, Live: t.live})
		}
	}
	return list
}

func (s *tallySet) usages() map[string]Usage {
	usages := make(map[string]Usage, len(s.all))
	for _, t := range s.all {
		usages[t.name] = Usage{Live: t.live, PeakLive: t.peak}
	}
	return usages
}

func (as *accounts) of(client, tag string) (*account, error) {
	if a := as.last; a != nil && a.client == client && a.tag == tag {
		return a, nil
	}
	a := as.byKey[accountKey{client, tag}]
	if a == nil {
		if longest := max(len(client), len(tag)); longest > wire.MaxNameBytes {
			return nil, invalid.Errorf("a client or tag has at most %d bytes, not %d", wire.MaxNameBytes, longest)
		}
		a = as.open(accountKey{strings.Clone(client), strings.Clone(tag)})
	}
	as.last = a
	return a, nil
}

func (as *accounts) open(key accountKey) *account {
	if len(as.byKey) >= as.sweepAt {
		as.sweep()
	}
	a := &account{accountKey: key, ofClient: as.clients.of(key.client), ofTag: as.tags.of(key.tag)}
	as.byKey[key] = a
	as.resolve(a)
	return a
}

func (as *accounts) sweep() {
	inUse := map[accountKey]*account{}
	for key, a := range as.byKey {
		if a.live > 0 {
			inUse[key] = a
		}
	}
	as.byKey, as.sweepAt = inUse, max(accountSweepFloor, 2*len(inUse))
	as.clients.dropEmpty()
	as.tags.dropEmpty()
	as.setRules(as.rules)
}

func (as *accounts) setRules(rules []wire.Rule) {
	as.rules, as.caps = rules, map[capKey]*ruleCap{}
	for _, a := range as.byKey {
		as.resolve(a)
	}
}

// match says whether a rule's pattern covers name, and which ruleCap of the rule it counts in.
func match(pattern, name string) (key string, ok bool) {
	if pattern == "*" {
		return name, true
	}
	return "", pattern == "" || pattern == name
}

func (as *accounts) resolve(a *account) {
	a.caps, a.placement, a.roundTo, a.roundSteps = nil, wire.PlaceAnywhere, 0, 0
	for i := range as.rules {
		rule := &as.rules[i]
		client, clientMatches := match(rule.Client, a.client)
		tag, tagMatches := match(rule.Tag, a.tag)
		if !clientMatches || !tagMatches {
			continue
		}
		a.placement = cmp.Or(a.placement, rule.Placement)
		a.roundTo = cmp.Or(a.roundTo, rule.RoundTo)
		a.roundSteps = cmp.Or(a.roundSteps, uint64(rule.RoundSteps))
		if rule.MaxLive == 0 {
			continue
		}
		key := capKey{i, accountKey{client, tag}}
		if as.caps[key] == nil {
			as.caps[key] = &ruleCap{rule: rule}
		}
		as.caps[key].live += a.live
		a.caps = append(a.caps, as.caps[key])
	}
}

// overspent is the first ruleCap that size more would pass, or nil.
func (a *account) overspent(size uint64) *ruleCap {
	for _, b := range a.caps {
		if b.live+size > b.rule.MaxLive {
			return b
		}
	}
	return nil
}

// round is the block's size for a request. The caller has ruled out sizes that would overflow.
func (a *account) round(size uint64) uint64 {
	if a.roundSteps != 0 {
		size = roundUp(size, max(1, uint64(1)<<(bits.Len64(size)-1)/a.roundSteps))
	}
	if a.roundTo != 0 {
		size = roundUp(size, a.roundTo)
	}
	return (size + alignment - 1) &^ (alignment - 1)
}

func roundUp(size, step uint64) uint64 { return (size + step - 1) / step * step }

func (a *account) took(size uint64) {
	a.add(size)
	a.ofClient.peak = max(a.ofClient.peak, a.ofClient.live)
	a.ofTag.peak = max(a.ofTag.peak, a.ofTag.live)
}

func (a *account) gaveBack(size uint64) { a.add(-size) }

func (a *account) add(size uint64) {
	a.live += size
	a.ofClient.live += size
	a.ofTag.live += size
	for _, b := range a.caps {
		b.live += size
	}
}
