//go:build cgo

package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy"
	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/verify"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

var duration = flag.Duration("soak", 0, "go on for at least this long")

const (
	threads       = 8
	blocksEach    = 12
	leastRounds   = 4
	stepsPerRound = 150
)

type soak struct {
	pool    *gpupolicy.Pool
	work    *verify.Verifier
	streams []engine.Stream
	steps   int
	largest uint64
	// room is about half of what the threads ask for at their peak, so that spill has work.
	room uint64
	fake *fakecuda.Fake
	// failing has the driver refuse some mappings, and the threads ask again.
	failing  bool
	failures atomic.Int64
}

type block struct {
	engine.Block
	seed      uint64
	evictable bool
}

func openSoak(t *testing.T) *soak {
	t.Helper()
	s := &soak{largest: 6 * units.MiB, room: 48 * units.MiB, steps: stepsPerRound}
	if fakecuda.WantGPU() {
		s.largest, s.room, s.steps = 64*units.MiB, 256*units.MiB, 4*s.steps
	} else {
		s.fake = fakecuda.Use(t)
	}
	if testing.Short() {
		s.steps /= 3
	}
	var err error
	s.pool, err = gpupolicy.Open(gpupolicy.Options{Policy: "spill", Limit: gpupolicy.Limit{Bytes: s.room}, Strict: true})
	must(t, err)
	t.Cleanup(func() { must(t, s.pool.Close()) })
	s.work, err = verify.Open(0)
	must(t, err)
	t.Cleanup(func() { must(t, s.work.Close()) })
	for i := range threads {
		stream, err := s.work.NewStream()
		must(t, err)
		if s.streams = append(s.streams, stream); i%2 == 0 {
			must(t, s.pool.KeepStream(0, stream))
		}
	}
	return s
}

func TestSoak(t *testing.T) {
	s := openSoak(t)
	for _, name := range []string{"fraction", "lazyinit", "spill"} { // so that compiling them is no growth
		must(t, s.swap(t.Context(), name))
	}

	var settled, last footprint
	start, rounds := time.Now(), 0
	for ; rounds < leastRounds || time.Since(start) < *duration; rounds++ {
		must(t, s.round(t.Context(), uint64(rounds)))
		if last = measure(); rounds == 1 {
			settled = last
		}
	}
	stats := s.pool.Stats()[0]
	t.Logf("%d rounds in %s: %d blocks checked, %d refused, %d page moves, %s evicted, %s restored; %s after two rounds, %s at the end",
		rounds, time.Since(start).Round(time.Second), stats.Frees, stats.Refusals, stats.PageMoves,
		units.Size(stats.Evicted), units.Size(stats.Restored), settled, last)
	if stats.PeakHost == 0 || stats.Evicted == 0 || stats.PageMoves == 0 {
		t.Error("the run did not spill, evict and move, so it proves little")
	}
	if stats.Live != 0 || stats.Held != 0 || stats.HostHeld != 0 || stats.PolicyFaults != 0 {
		t.Errorf("left over: %+v", stats)
	}
	// The race detector's own memory grows with every goroutine.
	if last.heap > settled.heap+8*units.MiB || (!testing.Short() && last.resident > settled.resident+48*units.MiB) {
		t.Errorf("the process grew from %s to %s", settled, last)
	}
}

func TestSoakWhileMappingsFail(t *testing.T) {
	if fakecuda.WantGPU() {
		t.Skip("only the fake driver fails on demand")
	}
	s := openSoak(t)
	// The first request opens the card, whose trial of host pages must not meet the failures.
	first, err := s.pool.Alloc(t.Context(), engine.Request{Size: 8})
	must(t, errors.Join(err, s.pool.Free(first, 0)))
	s.failing = true
	var stats engine.Stats
	start := time.Now()
	for round := uint64(0); round < 2 || round < mostRounds && stats.Evicted == 0 || time.Since(start) < *duration; round++ {
		must(t, s.round(t.Context(), round))
		stats = s.pool.Stats()[0]
	}
	t.Logf("%d blocks checked, %d calls failed, %s evicted", stats.Frees, s.failures.Load(), units.Size(stats.Evicted))
	if s.failures.Load() == 0 || stats.Evicted == 0 {
		t.Error("no call failed or nothing was evicted, so the run proves little")
	}
	if stats.Live != 0 || stats.Held != 0 || stats.HostHeld != 0 {
		t.Errorf("left over: %+v", stats)
	}
}

// persist repeats a call for as long as it meets a failure that the soak has caused.
func (s *soak) persist(call func() error) error {
	for {
		err := call()
		if !s.failing || err == nil || !strings.Contains(err.Error(), "cuMemMap: unknown error") {
			return err
		}
		s.failures.Add(1)
	}
}

// round runs every thread beside an operator, and ends with nothing held.
func (s *soak) round(ctx context.Context, round uint64) error {
	errs := make([]error, threads+1)
	var workers, operator sync.WaitGroup
	// The operator acts once for every so many steps of the first thread.
	turns := make(chan struct{}, 1)
	operator.Go(func() { errs[threads] = s.operate(ctx, rand.New(rand.NewPCG(round, threads)), turns) })
	for i := range threads {
		w := &worker{soak: s, random: rand.New(rand.NewPCG(round, uint64(i))), stream: s.streams[i]}
		workers.Go(func() {
			for step := 0; step < s.steps && errs[i] == nil; step++ {
				if errs[i] = w.step(ctx); i == 0 && step%(s.steps/12) == 0 && len(turns) == 0 {
					turns <- struct{}{}
				}
			}
			for n := range w.blocks {
				errs[i] = errors.Join(errs[i], w.retire(ctx, &w.blocks[n]))
			}
		})
	}
	workers.Wait()
	close(turns)
	operator.Wait()
	mismatch, err := s.work.Wait()
	if mismatch != nil {
		err = fmt.Errorf("round %d: %s", round, mismatch)
	}
	return errors.Join(append(errs, err, s.swap(ctx, "spill"), s.pool.Trim(ctx, 0))...)
}

func (s *soak) swap(ctx context.Context, name string) error {
	settings := map[string]string{"idle": "200ms"}
	if name == "fraction" {
		settings = map[string]string{"size": fmt.Sprint(s.room)}
	}
	return s.persist(func() error { return s.pool.Swap(ctx, name, settings) })
}

func (s *soak) operate(ctx context.Context, random *rand.Rand, turns <-chan struct{}) (err error) {
	for range turns {
		switch random.IntN(4) {
		case 0:
			err = errors.Join(err, s.pool.Trim(ctx, 0))
		case 1:
			err = errors.Join(err, s.pool.SetLimit(0, gpupolicy.Limit{Bytes: s.room/2 + random.Uint64N(s.room)}))
		default:
			err = errors.Join(err, s.swap(ctx, []string{"spill", "spill", "spill", "lazyinit", "fraction"}[random.IntN(5)]))
		}
	}
	return err
}

type worker struct {
	*soak
	random *rand.Rand
	stream engine.Stream
	blocks [blocksEach]block
}

// step checks and frees one block, and writes a new one in its place.
func (w *worker) step(ctx context.Context) error {
	b := &w.blocks[w.random.IntN(blocksEach)]
	if err := w.retire(ctx, b); err != nil {
		return err
	}
	b.seed, b.evictable = w.random.Uint64(), w.random.IntN(5) == 0
	request := engine.Request{
		Size: 8 + w.random.Uint64N(w.largest)>>(3*w.random.IntN(4))&^7, Stream: w.stream,
		Evictable: b.evictable, Tag: fmt.Sprint("request ", b.seed),
	}
	if w.failing && w.random.IntN(10) == 0 {
		w.fake.Fail("cuMemMap", 1+w.random.IntN(8), 1+w.random.IntN(4), fakecuda.Unknown)
	}
	err := w.persist(func() (err error) {
		b.Block, err = w.pool.Alloc(ctx, request)
		return err
	})
	if errors.Is(err, engine.ErrOutOfMemory) {
		return nil
	} else if err != nil {
		return err
	}
	if err = w.pinned(ctx, b, func() error { return w.work.Fill(w.stream, b.Ptr, b.Size, b.seed) }); err != nil {
		// A check of a block that was never written would pass for lost data.
		err = errors.Join(err, w.pool.Free(b.Block, w.stream))
		*b = block{}
	}
	return err
}

func (w *worker) pinned(ctx context.Context, b *block, submit func() error) error {
	if !b.evictable {
		return submit()
	}
	if err := w.persist(func() error { return w.pool.Pin(ctx, b.Block) }); err != nil {
		return err
	}
	return errors.Join(submit(), w.pool.Unpin(b.Block, w.stream))
}

// retire queues a check of the block, at times late and on another thread's stream, and frees it at once.
func (w *worker) retire(ctx context.Context, b *block) error {
	if b.Ptr == 0 {
		return nil
	}
	var err error
	reader := w.stream
	if !b.evictable && w.random.IntN(4) == 0 {
		reader = w.streams[w.random.IntN(threads)]
		err = errors.Join(w.work.Follow(reader, w.stream), w.pool.RecordStream(b.Block, reader), w.work.Spin(reader, 200*time.Microsecond))
	}
	err = errors.Join(err, w.pinned(ctx, b, func() error { return w.work.Check(reader, b.Ptr, b.Size, b.seed) }), w.pool.Free(b.Block, w.stream))
	*b = block{}
	return err
}

type footprint struct{ heap, resident uint64 }

func (f footprint) String() string {
	return fmt.Sprintf("heap %s and resident %s", units.Size(f.heap), units.Size(f.resident))
}

func measure() (f footprint) {
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	var size, pages uint64
	if statm, err := os.ReadFile("/proc/self/statm"); err == nil {
		_, _ = fmt.Fscan(strings.NewReader(string(statm)), &size, &pages) // zero shows in the log
	}
	return footprint{stats.HeapAlloc, pages * uint64(os.Getpagesize())}
}
