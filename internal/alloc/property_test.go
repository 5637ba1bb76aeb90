package alloc_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

func TestRandomPrograms(t *testing.T) {
	steps := 500
	if testing.Short() {
		steps = 60
	}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorkload(t, rapid.Uint64().Draw(t, "seed"))
		for range steps {
			w.step()
		}
	})
}

func TestFailingEachDriverCallInTurnLosesNothing(t *testing.T) {
	seeds, stride := uint64(4), 1
	if testing.Short() {
		seeds, stride = 2, 17
	}
	for seed := range seeds {
		calls := 1
		for n := 0; n <= calls; n += stride {
			var gpu *simgpu.GPU
			passed := t.Run(fmt.Sprintf("seed %d call %d", seed, n), func(t *testing.T) {
				w := newWorkload(t, seed)
				if gpu = w.gpu; n > 0 {
					w.faulty = true
					gpu.Inject(simgpu.FailNth(n))
				}
				for range 60 {
					w.step()
				}
			})
			if !passed {
				return
			}
			if n == 0 {
				calls = gpu.Calls() // those of Close too
			}
		}
	}
}

func TestManyThreadsWhilePolicyAndLimitChange(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: GiB}, alloc.Options{Policy: spilling()})
	var threads sync.WaitGroup
	for thread := range uint64(8) {
		threads.Go(func() {
			random, stream := rand.New(rand.NewPCG(thread, 0)), alloc.Stream(thread)
			var blocks [4]alloc.Block
			for i := range 600 {
				b := &blocks[i%len(blocks)]
				if b.Ptr != 0 {
					r.gpu.Work(stream, b.Ptr, b.Size, 0)
				}
				err := r.Free(*b, stream)
				if err == nil {
					*b, err = r.Alloc(background, alloc.Request{Size: 1 + random.Uint64N(40*MiB)>>random.IntN(12), Stream: stream})
				}
				if err != nil {
					t.Error(err)
					return
				}
				r.gpu.Claim(stream, b.Ptr, b.Size)
			}
		})
	}
	for i := range uint64(100) {
		policy := spilling()
		policy.reserve = planning(wire.Plan{Floor: i % 3 * 64 * MiB}).reserve
		r.must(r.Swap(background, policy))
		r.must(r.SetLimit(0, alloc.Limit{Bytes: (1 + i%4) * 64 * MiB}))
		r.must(r.Trim(background, alloc.AllDevices))
		r.must(r.Audit())
	}
	threads.Wait()
	equal(t, "allocations", r.stats().Allocations, 8*600)
}
