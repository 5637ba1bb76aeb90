package wire

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

// reply lays 32-bit words at the start of an area for a reply.
func reply(words ...uint32) []byte {
	out := make([]byte, 1024)
	for i, word := range words {
		le.PutUint32(out[4*i:], word)
	}
	return out
}

// planWith is a Plan whose rules have that offset, count and stride, followed at offset 56 by more words.
func planWith(offset, count, stride uint32, more ...uint32) []byte {
	return reply(append([]uint32{56, 0, 0, 0, 0, 0, 0, 0, 0, 0, offset, count, stride, 0}, more...)...)
}

func TestShorterAndLongerRepliesAreRead(t *testing.T) {
	for size, want := range map[uint32]Growth{
		8:   {},
		16:  {Move: 1},
		40:  {Move: 1, Create: 2, Host: 3, Refuse: true},
		512: {Move: 1, Create: 2, Host: 3, Refuse: true, PageSize: 4, Wait: 5, WholePages: true},
	} {
		got := Growth{Move: 9, Create: 9, Host: 9}
		if err := DecodeGrowth(reply(size, 0, 1, 0, 2, 0, 3, 0, 1, 0, 4, 0, 5, 0, 1, 0, 7, 7), &got); err != nil || got != want {
			t.Errorf("size %d: got %+v, %v; want %+v", size, got, err, want)
		}
	}
}

func TestElementsAreFoundByStrideAndCutByTheirOwnSize(t *testing.T) {
	const name = 'a' | 'b'<<8
	out := planWith(56, 2, 64,
		16, 0, 184, 2, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7,
		64, 0, 0, 0, 185, 1, 5, 0, 0, 0, 0, uint32(PlaceHost), 7, 7, 7, 7,
		name)
	var got Plan
	want := Plan{Rules: []Rule{{Client: "ab"}, {Tag: "b", MaxLive: 5, Placement: PlaceHost}}}
	if err := DecodePlan(out, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	if allocations := testing.AllocsPerRun(10, func() { _ = DecodePlan(out, &got) }); allocations != 0 {
		t.Errorf("reading the same plan again made %v allocations", allocations)
	}
}

func TestBadRepliesNameTheirCause(t *testing.T) {
	const huge = 1<<32 - 1
	for want, out := range map[string][]byte{
		"Plan has only 4 bytes":             {8, 0, 0, 0},
		"Plan gives its size as 0":          reply(),
		"Plan gives its size as 12":         reply(12),
		"Plan gives its size as 1032":       reply(1032),
		"Plan gives its size as 4294967288": reply(huge - 7),
		"Plan.Rules has 257 elements":       planWith(56, 257, 8),
		"Plan.Rules has a stride of 0":      planWith(56, 1, 0),
		"2 elements of 4294967295 bytes":    planWith(56, 2, huge),
		"at offset 4294967295":              planWith(huge, 1, 8),
		"Rule gives its size as 16":         planWith(56, 1, 8, 16),
		"Rule.Client is 129 bytes long":     planWith(56, 1, 16, 16, 0, 0, 129),
		"Rule.Client lies outside":          planWith(56, 1, 16, 16, 0, huge, 2),
		"Rule.Placement is 1000":            planWith(56, 1, 48, 48, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1000),
	} {
		if err := DecodePlan(out, new(Plan)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := DecodeRecovery(reply(8, uint32(lastAction)+1), new(Recovery)); err == nil {
		t.Error("an unknown action was accepted")
	}
}

func largestEviction() (*Pool, *Eviction) {
	name := strings.Repeat("n", MaxNameBytes)
	pool, eviction := new(Pool), new(Eviction)
	for range MaxUsages {
		pool.Clients, pool.Tags = append(pool.Clients, Usage{Name: name}), append(pool.Tags, Usage{Name: name})
	}
	for range MaxCandidates {
		eviction.Candidates = append(eviction.Candidates, Candidate{Client: name, Tag: name})
	}
	return pool, eviction
}

func TestTheLargestQuestionFitsAndAllocatesNothing(t *testing.T) {
	in, _ := Split(make([]byte, ScratchBytes))
	pool, eviction := largestEviction()
	var err error
	if allocations := testing.AllocsPerRun(1, func() { _, err = EncodeEviction(in, pool, eviction) }); err != nil || allocations != 0 {
		t.Errorf("got %v, with %v allocations", err, allocations)
	}
}

func TestAQuestionThatDoesNotFitIsAnError(t *testing.T) {
	pool, shortage := &Pool{Clients: []Usage{{Name: "torch"}}}, &Shortage{Request: Request{Tag: "kv"}}
	const needed = poolBytes + shortageBytes + usageBytes + recordAlign + requestBytes + len("kv")
	for size := range needed + recordAlign {
		if _, err := EncodeShortage(make([]byte, size), pool, shortage); (err == nil) != (size >= needed) {
			t.Fatalf("in %d bytes, of %d needed: got %v", size, needed, err)
		}
	}
	in := make([]byte, ScratchBytes)
	if err := EncodePool(in, &Pool{Tags: make([]Usage, MaxUsages+1)}); err == nil {
		t.Error("too many tags were written")
	}
	if _, err := EncodeRequest(in, pool, &Request{Tag: strings.Repeat("n", MaxNameBytes+1)}); err == nil {
		t.Error("too long a tag was written")
	}
}

func TestRestatePool(t *testing.T) {
	own := &Pool{Limit: 1, RecentLive: 2, RecentInUse: 3, Held: 4}
	got, want := make([]byte, poolBytes), make([]byte, poolBytes)
	err := errors.Join(EncodePool(got, &Pool{Limit: 5, RecentLive: 6, RecentInUse: 7, Held: 4}), EncodePool(want, own))
	if RestatePool(got, own); err != nil || string(got) != string(want) {
		t.Errorf("got %v, want %v (%v)", got, want, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(planWith(56, 1, 16, 16, 0, 0, 4))
	f.Add(reply(24, 0, 24, 2, 4, 0, 1, 0))
	f.Add(reply(40, 0, 0, 4, 0, 0, 40, 1, 48, 0, 48, 4, 0, 1, 0, 0, 0, 0, 88, 1, 16, 0, 16, 0, 0, 1))
	f.Fuzz(func(t *testing.T, out []byte) {
		var plan Plan
		var victims Victims
		var description Description
		var recovery Recovery
		if DecodePlan(out, &plan) == nil && len(plan.Rules) > MaxRules ||
			DecodeVictims(out, &victims) == nil && len(victims.Order) > MaxCandidates ||
			DecodeDescription(out, &description) == nil && len(description.Settings) > MaxSettings ||
			DecodeRecovery(out, &recovery) == nil && recovery.Action > lastAction {
			t.Errorf("accepted a reply beyond the limits: %+v %+v %+v %+v", plan, victims, description, recovery)
		}
	})
}
