package alloc_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

type writtenBlock struct {
	alloc.Block
	tag        string
	value      uint64
	discarded  bool
	anchoredTo []simgpu.Extent
	loan       *alloc.Loan
	freed      bool // and still lent
}

// A shakenProgram is a random one behind a gate, under a policy that moves its data at random.
type shakenProgram struct {
	*gatedRig
	random *rand.Rand
	faulty bool
	blocks []*writtenBlock
}

func newShakenProgram(t tester, seed uint64) *shakenProgram {
	random := rand.New(rand.NewPCG(seed, 2))
	amount := func() uint64 { return []uint64{0, 0, random.Uint64N(100 * MiB), GiB}[random.IntN(4)] }
	policy := ticking(func(_ *wire.Pool, out *wire.Adjustment) {
		*out = wire.Adjustment{Release: amount(), Restore: amount(), ReleaseHost: amount(), Shadow: amount(), KeepHost: amount() / 8}
		if random.IntN(3) == 0 {
			out.Evict = amount()
		}
	})
	policy.reserve = planning(wire.Plan{Tick: time.Second, TrackUse: true}).reserve
	inOrder := policy.evict
	policy.evict = func(p *wire.Pool, e *wire.Eviction, out *wire.Victims) error {
		if e.Purpose != wire.ForKernel {
			return inOrder(p, e, out)
		}
		for _, i := range random.Perm(len(e.Candidates))[:random.IntN(len(e.Candidates)+1)] {
			out.Order = append(out.Order, uint32(i))
		}
		return nil
	}
	policy.grow = func(_ *wire.Pool, r *wire.Request, out *wire.Growth) error {
		out.Move, out.WholePages = r.Missing, random.IntN(2) == 0
		return nil
	}
	inSteps := policy.retry
	policy.retry = func(p *wire.Pool, s *wire.Shortage, out *wire.Recovery) error {
		out.LargePages = random.IntN(2) == 0
		return inSteps(p, s, out)
	}
	return &shakenProgram{gatedRig: newGatedRig(t, simgpu.Card{Total: GiB, HostMemory: GiB / 2}, policy), random: random}
}

func (w *shakenProgram) tolerate(err error) bool {
	w.t.Helper()
	var left *alloc.LeftError
	if !errors.Is(err, alloc.ErrOutOfMemory) && !errors.Is(err, alloc.ErrInvalid) && !errors.As(err, &left) && !w.faulty {
		w.must(err)
	}
	return err == nil
}

func (w *shakenProgram) step() {
	tag := []string{"a", "b"}[w.random.IntN(2)]
	var b *writtenBlock
	if len(w.blocks) > 0 {
		b = w.blocks[w.random.IntN(len(w.blocks))]
	}
	switch n := w.random.IntN(100); {
	case n < 22 || b == nil:
		w.allocate(tag)
	case n < 38:
		w.letGo(b)
	case n < 55 && !b.discarded:
		w.expect(b.Block, b.value)
		b.value = w.random.Uint64()
		w.write(b.Block, b.value, []time.Duration{0, time.Millisecond, 5 * time.Second}[w.random.IntN(3)])
	case n < 78:
		w.clock.Advance(time.Duration(w.random.IntN(6000)) * time.Millisecond)
	case n < 82 && b.loan == nil:
		w.anchor(b, n < 80)
	default:
		w.operate(tag)
	}
	w.must(w.Audit())
	w.must(w.gpu.Err())
	for _, b := range w.blocks {
		if b.anchoredTo != nil && !slices.Equal(b.anchoredTo, w.gpu.Backing(b.Ptr, b.Size)) {
			w.t.Fatalf("the anchored block %#x moved", b.Ptr)
		}
	}
}

func (w *shakenProgram) anchor(b *writtenBlock, lend bool) {
	if lend {
		name, err := w.Export(background, b.Block)
		if err != nil { // it is discarded, or cannot come back
			return
		}
		b.loan, err = w.Lend(name)
		w.must(err)
	} else if !w.tolerate(w.Anchor(background, b.Block)) {
		return
	}
	if b.anchoredTo == nil {
		b.anchoredTo = w.gpu.Backing(b.Ptr, b.Size)
	}
}

// letGo frees a block, or ends the loan of one that is freed. Between the two it must keep its place and its value.
func (w *shakenProgram) letGo(b *writtenBlock) {
	if b.freed {
		w.expect(b.Block, b.value)
		if !w.tolerate(w.WaitForWork(0)) { // an importer waits for its work
			return
		}
		b.loan.End()
	} else {
		w.must(w.Free(b.Block, 0))
		if b.freed = b.loan != nil; b.freed {
			return
		}
	}
	w.blocks = slices.DeleteFunc(w.blocks, func(other *writtenBlock) bool { return other == b })
}

func (w *shakenProgram) allocate(tag string) {
	top := []uint64{MiB, 20 * MiB, 80 * MiB}[w.random.IntN(3)]
	kind := w.random.IntN(8)
	r := alloc.Request{Size: 1 + w.random.Uint64N(top), Tag: tag, Evictable: kind == 0}
	if kind == 1 {
		r.Graph = 1
	}
	if b, err := w.Alloc(background, r); w.tolerate(err) {
		w.blocks = append(w.blocks, &writtenBlock{Block: b, tag: tag, value: w.random.Uint64()})
		w.use(w.blocks[len(w.blocks)-1], r.Evictable)
	}
}

// use gives a new block its value. An evictable one is pinned for good, since any later step may use it.
func (w *shakenProgram) use(b *writtenBlock, evictable bool) {
	if evictable && !w.tolerate(w.Pin(background, b.Block)) {
		w.must(w.Free(b.Block, 0))
		w.blocks = w.blocks[:len(w.blocks)-1]
		return
	}
	w.write(b.Block, b.value, 0)
}

func (w *shakenProgram) operate(tag string) {
	switch w.random.IntN(9) {
	case 0:
		w.must(w.SetLimit(0, alloc.Limit{Bytes: uint64(w.random.IntN(5)) * 100 * MiB}))
		w.tolerate(w.MeetLimit(background, 0))
	case 1:
		w.tolerate(w.Suspend(background, ""))
		w.clock.Advance(time.Duration(w.random.IntN(3)) * time.Second)
		w.tolerate(w.Unsuspend(background, ""))
	case 2:
		w.tolerate(w.Suspend(background, tag))
	case 3:
		w.tolerate(w.PauseTag(background, tag, false))
	case 4:
		err := w.PauseTag(background, tag, true)
		if err != nil && w.faulty { // some of the contents may be gone already
			err = w.PauseTag(background, tag, true)
		}
		if w.tolerate(err) {
			w.eachTagged(tag, func(b *writtenBlock) { b.discarded = true })
		}
	case 5, 6:
		var partial *alloc.ResumeError
		if err := w.ResumeTag(background, tag); w.tolerate(err) || errors.As(err, &partial) {
			w.eachTagged(tag, func(b *writtenBlock) {
				if b.discarded {
					b.discarded, b.value = false, 0
				}
			})
		}
	case 7:
		w.tolerate(w.Trim(background, 0))
	case 8:
		w.must(w.ReleaseGraph(0, 1))
	}
}

func (w *shakenProgram) eachTagged(tag string, visit func(*writtenBlock)) {
	for _, b := range w.blocks {
		if b.tag == tag {
			visit(b)
		}
	}
}

func (w *shakenProgram) run(steps int) {
	for range steps {
		w.step()
	}
	for _, b := range w.blocks {
		if !b.discarded {
			w.expect(b.Block, b.value)
		}
	}
}

func TestRandomProgramsKeepTheirDataBehindTheGate(t *testing.T) {
	steps := 200
	if testing.Short() {
		steps = 30
	}
	rapid.Check(t, func(t *rapid.T) { newShakenProgram(t, rapid.Uint64().Draw(t, "seed")).run(steps) })
}

func TestFailingEachDriverCallBehindTheGateLosesNothing(t *testing.T) {
	stride := 1
	if testing.Short() {
		stride = 23
	}
	for seed := range uint64(3) {
		clean := newShakenProgram(t, seed)
		clean.run(50)
		for n := 1; n <= clean.gpu.Calls(); n += stride {
			passed := t.Run(fmt.Sprintf("seed %d call %d", seed, n), func(t *testing.T) {
				w := newShakenProgram(t, seed)
				w.faulty = true
				w.gpu.Inject(simgpu.FailNth(n))
				w.run(50)
				w.gpu.Inject(nil)
			})
			if !passed {
				return
			}
		}
	}
}
