package alloc

import (
	"cmp"
	"math/bits"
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
	book            *accounts
	changed         bool // it is in book.changed

	caps       []*ruleCap
	placement  wire.Placement
	roundTo    uint64
	roundSteps uint64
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

// accounts splits a pool's live memory by who asked for it.
type accounts struct {
	byKey         map[accountKey]*account
	last          *account
	clients, tags tallySet
	rules         []wire.Rule
	caps          map[capKey]*ruleCap
	sweepAt       int
	changed       []*account // those whose tallies must be ranked again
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
	a := &account{accountKey: key, ofClient: as.clients.of(key.client), ofTag: as.tags.of(key.tag), book: as}
	a.noteChange()
	as.byKey[key] = a
	as.resolve(a)
	return a
}

// rank brings the order of the clients and the tags up to date.
func (as *accounts) rank() {
	for _, a := range as.changed {
		a.changed = false
		as.clients.rank(a.ofClient)
		as.tags.rank(a.ofTag)
	}
	clear(as.changed)
	as.changed = as.changed[:0]
}

func (a *account) noteChange() {
	if !a.changed {
		a.changed, a.book.changed = true, append(a.book.changed, a)
	}
}

func (as *accounts) sweep() {
	as.rank()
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
	a.noteChange()
	a.live += size
	a.ofClient.live += size
	a.ofTag.live += size
	for _, b := range a.caps {
		b.live += size
	}
}
