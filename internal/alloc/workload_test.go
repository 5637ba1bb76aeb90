package alloc_test

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// erratic answers at random, absurdly now and then, and sometimes faults.
func erratic(seed uint64) *script {
	random := rand.New(rand.NewPCG(seed, 1))
	amount := func() uint64 {
		return []uint64{0, 0, 0, random.Uint64N(8 * MiB), random.Uint64N(200 * MiB), math.MaxUint64}[random.IntN(6)]
	}
	fault := func() error {
		if random.IntN(200) == 0 {
			return errors.New("trap")
		}
		return nil
	}
	return &script{
		reserve: func(_ *wire.Pool, out *wire.Plan) error {
			*out = wire.Plan{Floor: amount(), Ceiling: 8 * amount(), HostCeiling: amount(), Tick: time.Duration(random.IntN(99)) * time.Millisecond}
			out.Homes = random.Uint64() & random.Uint64()
			for range random.IntN(3) {
				out.Rules = append(out.Rules, wire.Rule{
					Client: []string{"", "*", "a"}[random.IntN(3)], MaxLive: amount(), RoundTo: amount() % (3 * MiB),
					RoundSteps: random.Uint32N(5), Placement: wire.Placement(random.IntN(4)),
				})
			}
			return nil
		},
		grow: func(_ *wire.Pool, _ *wire.Request, out *wire.Growth) error {
			*out = wire.Growth{Move: amount(), Create: amount(), Host: amount(), Refuse: random.IntN(20) == 0}
			out.PageSize, out.Wait = amount()%(20*MiB), time.Duration(random.IntN(3))*time.Millisecond
			out.WholePages = random.IntN(2) == 0
			return fault()
		},
		evict: func(_ *wire.Pool, e *wire.Eviction, out *wire.Victims) error {
			for _, i := range random.Perm(len(e.Candidates))[random.IntN(2):] {
				out.Order = append(out.Order, uint32(i))
			}
			return fault()
		},
		retry: func(_ *wire.Pool, _ *wire.Shortage, out *wire.Recovery) error {
			*out = wire.Recovery{Action: wire.Action(random.IntN(7)), Bytes: amount(), Duration: time.Duration(random.IntN(1e8)) - 1e7}
			out.RestoreBelow = amount()
			return fault()
		},
		tick: func(_ *wire.Pool, out *wire.Adjustment) error {
			*out = wire.Adjustment{Release: amount(), Create: amount(), Restore: amount(), ReleaseHost: amount(), Replan: random.IntN(9) == 0}
			return fault()
		},
	}
}

type heldBlock struct {
	alloc.Block
	stream    alloc.Stream
	users     []alloc.Stream
	evictable bool
	pins      int
	// lies is the block's pages when it was last free to move.
	lies []simgpu.Extent
}

// A workload is a random program that keeps to the API's terms, and checks the pool after each step.
type workload struct {
	*rig
	random    *rand.Rand
	exclusive bool
	faulty    bool // driver calls may fail
	blocks    []*heldBlock
	limit     uint64
	held      uint64
	policies  []*script
	mayMove   bool // the last step lets ordinary blocks move
}

const workloadCard = 512 * MiB

func newWorkload(t tester, seed uint64) *workload {
	w := &workload{random: rand.New(rand.NewPCG(seed, 0))}
	w.exclusive = w.random.IntN(2) == 0
	t.Cleanup(func() {
		for _, policy := range w.policies {
			equal(t, "the number of instances left running", policy.running.Load(), 0)
		}
	})
	w.rig = newRig(t, simgpu.Card{Total: workloadCard, HostMemory: GiB}, alloc.Options{Exclusive: w.exclusive, Policy: w.policy()})
	w.must(w.KeepStream(0, 1))
	w.must(w.KeepStream(0, 2))
	return w
}

func (w *workload) policy() alloc.Policy {
	choices := []*script{packing(), spilling(), spilling(), erratic(w.random.Uint64()), planning(wire.Plan{Floor: 300 * MiB, Ceiling: 300 * MiB})}
	policy := choices[w.random.IntN(len(choices))]
	w.policies = append(w.policies, policy)
	return policy
}

// stream is one of three that last and two that do not.
func (w *workload) stream() alloc.Stream { return alloc.Stream(w.random.IntN(5)) }

func (w *workload) busy() time.Duration {
	return time.Duration(w.random.IntN(3)) * 20 * time.Millisecond
}

// tolerate passes a refusal, and under injected faults their error.
func (w *workload) tolerate(err error) bool {
	w.t.Helper()
	var partial *alloc.ResumeError
	if !errors.Is(err, alloc.ErrOutOfMemory) && !errors.As(err, &partial) && !w.faulty {
		w.must(err)
	}
	return err == nil
}

func (w *workload) step() {
	w.mayMove = false
	var b *heldBlock
	if len(w.blocks) > 0 {
		b = w.blocks[w.random.IntN(len(w.blocks))]
	}
	switch n := w.random.IntN(100); {
	case n < 40 || b == nil:
		w.allocate()
	case n < 72:
		w.free(b)
	case n < 76:
		stream := w.stream()
		w.must(w.RecordStream(b.Block, stream))
		w.gpu.Follow(stream, b.stream)
		b.users = append(b.users, stream)
	case n < 86:
		w.pinOrUnpin(b)
	case n < 92:
		w.clock.Advance(time.Duration(w.random.IntN(400)) * time.Millisecond)
	default:
		w.operate()
	}
	w.check()
}

func (w *workload) allocate() {
	top := []uint64{4 * KiB, MiB, 20 * MiB, 120 * MiB}[w.random.IntN(4)]
	r := alloc.Request{Size: 1 + w.random.Uint64N(top), Stream: w.stream(), Client: []string{"a", "b"}[w.random.IntN(2)]}
	switch w.random.IntN(10) {
	case 0, 1:
		r.Evictable = true
	case 2:
		r.Graph = alloc.Graph(1 + w.random.IntN(2))
	}
	w.mayMove = w.exclusive
	b, err := w.Alloc(background, r)
	if !w.tolerate(err) {
		return
	}
	equal(w.t, "the address modulo 512", b.Ptr%512, 0)
	w.gpu.Claim(r.Stream, b.Ptr, b.Size)
	if !r.Evictable {
		w.gpu.Work(r.Stream, b.Ptr, b.Size, w.busy())
	}
	w.blocks = append(w.blocks, &heldBlock{Block: b, stream: r.Stream, evictable: r.Evictable})
}

func (w *workload) free(b *heldBlock) {
	stream := b.stream
	if w.random.IntN(5) == 0 {
		stream = w.stream()
		w.gpu.Follow(stream, b.stream)
	}
	if !b.evictable || b.pins > 0 {
		for _, user := range append(b.users, stream) {
			w.gpu.Work(user, b.Ptr, b.Size, w.busy())
		}
	}
	w.must(w.Free(b.Block, stream))
	is(w.t, w.Free(b.Block, stream), alloc.ErrUnknownBlock)
	w.blocks = slices.DeleteFunc(w.blocks, func(other *heldBlock) bool { return other == b })
}

func (w *workload) pinOrUnpin(b *heldBlock) {
	switch {
	case !b.evictable:
		is(w.t, w.Pin(background, b.Block), alloc.ErrNotEvictable)
	case b.pins > 0:
		w.gpu.Work(b.stream, b.Ptr, b.Size, w.busy())
		w.must(w.Unpin(b.Block, b.stream))
		b.pins--
	case w.tolerate(w.Pin(background, b.Block)):
		w.gpu.Claim(b.stream, b.Ptr, b.Size)
		b.pins, b.lies = 1, nil
	}
}

func (w *workload) operate() {
	switch w.random.IntN(8) {
	case 0:
		w.tolerate(w.Trim(background, 0))
	case 1, 2:
		w.limit = uint64(w.random.IntN(5)) * 100 * MiB
		w.must(w.SetLimit(alloc.AllDevices, alloc.Limit{Bytes: w.limit}))
	case 3:
		w.must(w.Swap(background, w.policy()))
	case 4:
		w.mayMove = true
		w.tolerate(w.Pause(background))
		w.check()
		w.tolerate(w.Resume(background))
	case 5:
		w.must(w.ReleaseGraph(0, alloc.Graph(1+w.random.IntN(2))))
	case 6:
		_ = w.gpu.SetOutside(w.random.Uint64N(200 * MiB)) // it may not fit
	case 7:
		w.replaceStream(1 + w.stream())
	}
}

// replaceStream destroys a stream, whose handle a new one then takes.
func (w *workload) replaceStream(stream alloc.Stream) {
	for _, b := range slices.Clone(w.blocks) {
		if b.stream == stream {
			w.free(b)
		}
		if slices.Contains(b.users, stream) && slices.Contains(w.blocks, b) && !b.evictable {
			w.gpu.Work(stream, b.Ptr, b.Size, w.busy())
		}
		b.users = slices.DeleteFunc(b.users, func(user alloc.Stream) bool { return user == stream })
	}
	w.must(w.StreamDone(0, stream))
	w.gpu.DestroyStream(stream)
	w.gpu.CreateStream(stream)
	if stream <= 2 {
		w.must(w.KeepStream(0, stream))
	}
}

func (w *workload) check() {
	w.must(w.Audit())
	w.must(w.gpu.Err())
	totals, inUse := w.Totals(0), w.gpu.InUse()
	equal(w.t, "held", totals.Held, inUse.DeviceBytes)
	if w.limit != 0 && totals.Held > max(w.limit, w.held) {
		w.t.Fatalf("held grew from %d to %d, past the limit of %d", w.held, totals.Held, w.limit)
	}
	w.held = totals.Held
	var live, host uint64
	var extents []simgpu.Extent
	for _, b := range w.blocks {
		lies, backed := w.gpu.Backing(b.Ptr, b.Size), uint64(0)
		for _, extent := range lies {
			backed += extent.Size
			if extent.Where == alloc.OnHost {
				host += extent.Size
			}
		}
		equal(w.t, "the backed part of a block", backed, b.Size)
		if fixed := !w.mayMove && (!b.evictable || b.pins > 0); fixed && b.lies != nil && !slices.Equal(lies, b.lies) {
			w.t.Fatalf("block %#x moved", b.Ptr)
		}
		b.lies, live, extents = lies, live+b.Size, append(extents, lies...)
	}
	equal(w.t, "live", totals.Live, live)
	equal(w.t, "host", totals.Host, host)
	slices.SortFunc(extents, func(a, b simgpu.Extent) int {
		return cmp.Or(cmp.Compare(a.Page, b.Page), cmp.Compare(a.Offset, b.Offset))
	})
	for i := 1; i < len(extents); i++ {
		if a, b := extents[i-1], extents[i]; a.Page == b.Page && a.Offset+a.Size > b.Offset {
			w.t.Fatalf("two live blocks overlap: %+v and %+v", a, b)
		}
	}
}
