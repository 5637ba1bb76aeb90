package simgpu

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// A plainClock is a vector clock that forgets nothing: how many pieces of work it has of each stream.
type plainClock map[*stream]int

func (c plainClock) join(other plainClock) {
	for s, count := range other {
		c[s] = max(c[s], count)
	}
}

// A plainUse is one piece of work, on some bytes of the page.
type plainUse struct {
	batch    batch
	count    int // its place on its stream
	through  gpu.Ptr
	from, to uint64
}

// A trial does the same to a card and to plain vector clocks. The card has one page, under two addresses.
type trial struct {
	*device
	t       *testing.T
	random  *rand.Rand
	seed    uint64
	handles int
	page    gpu.Page
	base    gpu.Ptr

	clocks map[*stream]plainClock // nil is the CPU
	uses   []plainUse
	events []plainEvent
	// verdicts counts the checks that found no violation, and those that found one.
	verdicts map[bool]int
}

type plainEvent struct {
	event gpu.Event
	work  gpu.WorkMark // instead of an event
	clock plainClock
}

func (r *trial) must(err error) {
	if err != nil {
		r.t.Fatalf("seed %d: %v", r.seed, err)
	}
}

func (r *trial) clockOf(s *stream) plainClock {
	if r.clocks[s] == nil {
		r.clocks[s] = plainClock{}
	}
	return r.clocks[s]
}

func (r *trial) precedes(u plainUse, s *stream) bool {
	return u.count <= max(r.clocks[s][u.batch.stream], r.clocks[nil][u.batch.stream])
}

func (r *trial) allWork() plainClock {
	all := plainClock{}
	for _, clock := range r.clocks {
		all.join(clock)
	}
	return all
}

// expect wants a violation just if some work that matters does not precede s.
func (r *trial) expect(what string, s *stream, matters func(plainUse) bool) {
	want := slices.ContainsFunc(r.uses, func(u plainUse) bool { return matters(u) && !r.precedes(u, s) })
	if got := r.violations; (len(got) > 0) != want {
		r.t.Fatalf("seed %d: %s gave %v, but for plain clocks a violation is %v", r.seed, what, got, want)
	}
	r.violations = nil
	r.verdicts[want]++
}

func (r *trial) put(at gpu.Ptr) {
	r.must(r.Map(at, granule, r.page))
	r.must(r.SetAccess(at, granule))
}

func (r *trial) step(waits int) {
	handle, at := gpu.Stream(r.random.IntN(r.handles)), r.base+gpu.Ptr(r.random.IntN(2))*granule
	s, from := r.stream(handle), r.random.Uint64N(64)
	to := from + 1 + r.random.Uint64N(1<<r.random.IntN(6))
	var old plainEvent
	if len(r.events) > 0 {
		old = r.events[max(0, len(r.events)-1-r.random.IntN(8))]
	}
	switch n := r.random.IntN(100 + waits); {
	case n < 25:
		r.Work(handle, at+gpu.Ptr(from), to-from, 0)
		r.clockOf(s)[s]++
		r.uses = append(r.uses, plainUse{s.queueing(), r.clocks[s][s], at, from, to})
	case n < 60:
		r.Claim(handle, at+gpu.Ptr(from), to-from)
		r.expect("Claim", s, func(u plainUse) bool { return u.from < to && from < u.to })
	case n < 75:
		event, err := r.RecordEvent(handle)
		r.must(err)
		r.events = append(r.events, plainEvent{event: event, clock: maps.Clone(r.clockOf(s))})
	case n < 92 && old.event != 0:
		r.must(r.StreamWait(handle, old.event))
		r.clockOf(s).join(old.clock)
	case n < 96:
		r.rareStep(handle, at, old)
	default:
		r.follow(handle, gpu.Stream(r.random.IntN(r.handles)))
	}
}

func (r *trial) follow(handle, earlier gpu.Stream) {
	r.Follow(handle, earlier)
	r.clockOf(r.stream(handle)).join(r.clockOf(r.stream(earlier)))
}

// missOneWait has a new stream wait for all others but one, so that a single forgotten use changes the verdict.
func (r *trial) missOneWait() {
	fresh, missed := gpu.Stream(r.handles), r.random.IntN(r.handles)
	r.CreateStream(fresh)
	for earlier := range r.handles {
		if earlier != missed {
			r.follow(fresh, gpu.Stream(earlier))
		}
	}
	for at := range uint64(64) {
		r.Claim(fresh, r.base+gpu.Ptr(at), 1)
		r.expect("Claim", r.stream(fresh), func(u plainUse) bool { return u.from <= at && at < u.to })
	}
}

// rareStep is for what ends many uses at once, and so leaves less to check.
func (r *trial) rareStep(handle gpu.Stream, at gpu.Ptr, old plainEvent) {
	switch n := r.random.IntN(20); {
	case n == 0:
		r.must(r.Synchronize())
		r.clockOf(nil).join(r.allWork())
	case n < 3:
		work, err := r.MarkWork()
		r.must(err)
		r.events = append(r.events, plainEvent{work: work, clock: r.allWork()})
	case n < 5:
		r.DestroyStream(handle)
		r.CreateStream(handle)
	case n < 9:
		r.unmap(at)
		r.put(at)
	case n == 9:
		r.unmap(r.base)
		r.unmap(r.base + granule)
		r.must(r.ReleasePage(r.page))
		r.expect("ReleasePage", nil, func(plainUse) bool { return true })
		r.newPage()
	case old.work != nil:
		_, err := old.work.Wait(r.t.Context(), 0)
		r.must(err)
		r.clockOf(nil).join(old.clock)
	case old.event != 0:
		r.must(r.WaitEvent(r.t.Context(), old.event))
		r.clockOf(nil).join(old.clock)
	}
}

func (r *trial) unmap(at gpu.Ptr) {
	r.must(r.Unmap(at, granule))
	r.expect("Unmap", nil, func(u plainUse) bool { return u.through == at })
	for i := range r.uses {
		if r.uses[i].through == at {
			r.uses[i].through = 0
		}
	}
}

func (r *trial) newPage() {
	var err error
	r.page, err = r.CreatePage(granule, gpu.OnDevice)
	r.must(err)
	r.put(r.base)
	r.put(r.base + granule)
	r.uses = nil
}

// compareOrder asks of every use whether it precedes each stream, and the CPU.
func (r *trial) compareOrder() {
	for s := range r.clocks {
		for _, u := range r.uses {
			if want := r.precedes(u, s); u.batch.precedes(s) != want {
				r.t.Fatalf("seed %d: for plain clocks it is %v that batch %d of %s precedes %+v", r.seed, want, u.batch.number, u.batch.stream.name, s)
			}
		}
	}
}

func TestViolationsAreThoseOfPlainVectorClocks(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(120) {
		r := &trial{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), clocks: map[*stream]plainClock{nil: {}}, verdicts: verdicts}
		opened, err := New().Open(0)
		r.must(err)
		r.device, r.handles = opened.(*device), []int{2, 3, 6, 12, 30, 100}[seed%6]
		r.base, err = r.ReserveAddresses(2 * granule)
		r.must(err)
		r.newPage()
		for i := range 2000 {
			if r.step([]int{0, 20, 100, 400}[seed/6%4]); i%100 == 0 {
				r.compareOrder()
				r.missOneWait()
			}
		}
	}
	if min(verdicts[false], verdicts[true]) < 10_000 {
		t.Errorf("the trials are one-sided: %v", verdicts)
	}
	t.Logf("%d checks found a violation, and %d none", verdicts[true], verdicts[false])
}
