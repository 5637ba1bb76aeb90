package alloc_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

var smallCard = []simgpu.Card{{Total: 256 * MiB}}

// duringAMove runs a test for each step of moving the first pages of a block. The test calls
// begin with what moves the block, and gets it back stopped at that step.
func duringAMove(t *testing.T, cards []simgpu.Card, test func(r *rig, s *stopper, begin func(func() error) task)) {
	for _, call := range []simgpu.Call{simgpu.CreatePage, simgpu.Map, simgpu.Copy, simgpu.WaitEvent, simgpu.Unmap} {
		for _, n := range []int{1, 3} { // the third Map is the first page's switch
			t.Run(fmt.Sprint(call, n), func(t *testing.T) {
				interleave(t, cards, alloc.Options{Policy: spilling()}, func(r *rig, s *stopper) {
					test(r, s, func(moves func() error) task {
						s.StopAt(call, n)
						moving := start(moves)
						s.AwaitStop()
						return moving
					})
				})
			})
		}
	}
}

func (r *rig) pause() error  { return r.Pause(background) }
func (r *rig) resume() error { return r.Resume(background) }

// allocating asks for a block on another goroutine.
func (r *rig) allocating(size uint64, into *alloc.Block) func() error {
	return func() (err error) {
		*into, err = r.Alloc(background, alloc.Request{Size: size})
		return err
	}
}

func TestStatsAreAnsweredDuringAPauseAndAResume(t *testing.T) {
	duringAMove(t, smallCard, func(r *rig, s *stopper, begin func(func() error) task) {
		b := r.bytes(64 * MiB)
		for _, moves := range []func() error{r.pause, r.resume} {
			moving := begin(moves)
			equal(r.t, "live", r.stats().Live, 64*MiB)
			equal(r.t, "the blocks listed", len(r.Blocks(0)), 1)
			s.Go()
			r.must(moving.result())
			r.gpu.Claim(0, b.Ptr, b.Size)
		}
		equal(r.t, "the part on the host", r.onHost(b), 0)
	})
}

func TestStatsAreAnsweredWhileAPauseGivesPagesBack(t *testing.T) {
	interleave(t, smallCard, alloc.Options{}, func(r *rig, s *stopper) {
		r.bytes(64 * MiB)
		s.StopAt(simgpu.ReleasePage, 2)
		pausing := start(r.pause)
		s.AwaitStop()
		equal(t, "on the host", r.stats().Host, 64*MiB)
		s.Go()
		r.must(pausing.result())
		equal(t, "held", r.stats().Held, 0)
	})
}

func TestTheCacheServesDuringAnEviction(t *testing.T) {
	duringAMove(t, smallCard, func(r *rig, s *stopper, begin func(func() error) task) {
		r.bytes(KiB)
		r.alloc(alloc.Request{Size: 192 * MiB, Evictable: true})
		var large alloc.Block
		evicting := begin(r.allocating(128*MiB, &large))
		r.must(r.Free(r.bytes(4*KiB), 0))
		s.Go()
		r.must(evicting.result())
		r.gpu.Claim(0, large.Ptr, large.Size)
	})
}

func TestABlockFreedInFlightIsNotGivenOutUntilItsPagesSettle(t *testing.T) {
	duringAMove(t, []simgpu.Card{{Total: GiB}}, func(r *rig, s *stopper, begin func(func() error) task) {
		freed := r.bytes(64 * MiB)
		pausing := begin(r.pause)
		r.must(r.Free(freed, 0))
		next := r.bytes(64 * MiB)
		equal(r.t, "whether it lands on pages in flight", next.Ptr < freed.Ptr+alloc.Ptr(freed.Size) && freed.Ptr < next.Ptr+alloc.Ptr(next.Size), false)
		before := fmt.Sprint(r.gpu.Backing(next.Ptr, next.Size))
		s.Go()
		r.must(pausing.result())
		equal(r.t, "the new block's pages", fmt.Sprint(r.gpu.Backing(next.Ptr, next.Size)), before)
		r.must(r.resume())
		equal(r.t, "host pages", r.stats().HostHeld, 0)
	})
}

func TestAPinWaitsForItsBlockToLand(t *testing.T) {
	duringAMove(t, smallCard, func(r *rig, s *stopper, begin func(func() error) task) {
		b := r.alloc(alloc.Request{Size: 192 * MiB, Evictable: true})
		evicting := begin(r.allocating(128*MiB, new(alloc.Block)))
		pinning := start(func() error { return r.Pin(background, b) })
		equal(r.t, "whether the pin waits", pinning.waits(), true)
		s.Go()
		r.must(errors.Join(evicting.result(), pinning.result()))
		r.gpu.Claim(0, b.Ptr, b.Size)
	})
}

func TestAPinNoticesThatItsBlockWasReplacedDuringItsWait(t *testing.T) {
	interleave(t, smallCard, alloc.Options{Policy: spilling()}, func(r *rig, s *stopper) {
		evictable := alloc.Request{Size: 64 * MiB, Evictable: true}
		b := r.alloc(evictable)
		r.must(r.Free(r.bytes(256*MiB), 0))
		r.must(r.Trim(background, 0))
		r.must(r.RecordStream(b, 7))
		filler := r.bytes(256 * MiB)
		r.must(r.Pin(background, b)) // with no room, it stays on the host
		r.gpu.Work(7, b.Ptr, b.Size, time.Second)
		r.must(r.Unpin(b, 7))
		r.must(r.Free(filler, 0))

		s.StopAt(simgpu.WaitEvent, 1)
		pinning := start(func() error { return r.Pin(background, b) })
		s.AwaitStop()
		r.must(r.Free(b, 0))
		successor := r.alloc(evictable)
		s.Go()
		is(t, pinning.result(), alloc.ErrUnknownBlock)
		is(t, r.Unpin(successor, 0), alloc.ErrNotPinned)
	})
}

func TestAPeerJoinsOnlyBetweenMoves(t *testing.T) {
	duringAMove(t, []simgpu.Card{{Total: GiB}, {Total: GiB}}, func(r *rig, s *stopper, begin func(func() error) task) {
		r.bytes(64 * MiB)
		pausing := begin(r.pause)
		joining := start(func() error { return r.AllowPeer(0, 1) })
		equal(r.t, "whether the peer waits", joining.waits(), true)
		s.Go()
		r.must(errors.Join(pausing.result(), joining.result()))
	})
}

func TestCloseWaitsForTheDriverCallOfAMove(t *testing.T) {
	duringAMove(t, smallCard, func(r *rig, s *stopper, begin func(func() error) task) {
		r.bytes(64 * MiB)
		pausing := begin(r.pause)
		closing := start(r.Close)
		equal(r.t, "whether Close waits", closing.waits(), true)
		s.Go()
		is(r.t, pausing.result(), alloc.ErrClosed)
		r.must(closing.result())
	})
}

func TestARequestThatNeedsAMovesRoomWaitsForIt(t *testing.T) {
	duringAMove(t, smallCard, func(r *rig, s *stopper, begin func(func() error) task) {
		r.bytes(192 * MiB)
		pausing := begin(r.pause)
		var b alloc.Block
		asking := start(r.allocating(128*MiB, &b))
		equal(r.t, "whether the request waits", asking.waits(), true)
		s.Go()
		r.must(errors.Join(pausing.result(), asking.result()))
		equal(r.t, "its part on the host", r.onHost(b), 0)
	})
}

func TestAPageWhoseCopyMayStillRunIsNotUsedAgain(t *testing.T) {
	r := newRig(t, smallCard[0], alloc.Options{})
	b := r.bytes(16 * MiB)
	failing := false
	r.gpu.Inject(func(call simgpu.Call) error {
		if failing = failing || call == simgpu.Copy; failing && (call == simgpu.WaitEvent || call == simgpu.Synchronize) {
			return simgpu.ErrInjected
		}
		return nil
	})
	is(t, r.pause(), simgpu.ErrInjected)
	r.gpu.Inject(nil)
	r.must(r.Audit())
	r.must(r.Trim(background, 0))
	equal(t, "host pages while the copy may run", r.gpu.InUse().HostBytes, 16*MiB)

	r.must(r.WaitForWork(0))
	r.gpu.Claim(0, b.Ptr, b.Size)
	r.must(r.Trim(background, 0))
	equal(t, "host pages once it is over", r.gpu.InUse().HostBytes, 0)
}

func TestTwoPinsAtOnceEachMakeTheirOwnRoom(t *testing.T) {
	interleave(t, smallCard, alloc.Options{Policy: spilling()}, func(r *rig, s *stopper) {
		a := r.alloc(alloc.Request{Size: 64 * MiB, Evictable: true})
		b := r.alloc(alloc.Request{Size: 16 * MiB, Evictable: true})
		r.must(r.Free(r.bytes(256*MiB), 0))
		r.must(r.Trim(background, 0))
		for range 4 {
			r.alloc(alloc.Request{Size: 64 * MiB, Evictable: true})
		}
		s.StopAt(simgpu.Unmap, 3)
		first := start(func() error { return r.Pin(background, a) })
		s.AwaitStop()
		second := start(func() error { return r.Pin(background, b) })
		second.waits()
		s.Go()
		r.must(errors.Join(first.result(), second.result()))
		equal(t, "pinned bytes left on the host", r.onHost(a)+r.onHost(b), 0)
	})
}

func TestTheFloorLeavesAResumeItsRoom(t *testing.T) {
	policy := planning(wire.Plan{Floor: 250 * MiB, Ceiling: 250 * MiB})
	interleave(t, twoCards, alloc.Options{Policy: policy}, func(r *rig, s *stopper) {
		r.bytes(240 * MiB)
		r.bytes(KiB)
		r.must(r.pause())
		s.StopAt(simgpu.CreatePage, 1)
		resuming := start(r.resume)
		s.AwaitStop()
		r.bytes(KiB)
		s.Go()
		r.must(resuming.result())
	})
}

func TestABreatherHoldsUpAMoveOnlySoOften(t *testing.T) {
	interleave(t, smallCard, alloc.Options{}, func(r *rig, s *stopper) {
		r.bytes(64 * MiB)
		s.StopAt(simgpu.CreatePage, 1)
		pausing := start(r.pause)
		for range 3 {
			s.AwaitStop()
			r.TakeBreather()
			s.StopAt(simgpu.CreatePage, 1)
			s.Go()
		}
		s.AwaitStop()
		equal(t, "the time left to others", r.clock.Elapsed(), 40*time.Millisecond)
		s.Go()
		r.must(pausing.result())
	})
}

func TestDataStartsBackBeforeTheCacheThatTakesItIsUnmapped(t *testing.T) {
	r := newRig(t, smallCard[0], alloc.Options{Policy: spilling()})
	b := r.alloc(alloc.Request{Size: 192 * MiB, Evictable: true})
	cache := r.bytes(256 * MiB)
	r.must(r.Free(cache, 0))
	r.must(r.WaitForWork(0))
	var calls []simgpu.Call
	r.gpu.Inject(func(call simgpu.Call) error {
		if call == simgpu.Copy || call == simgpu.Unmap {
			calls = append(calls, call)
		}
		return nil
	})
	r.must(r.Pin(background, b))
	equal(t, "the first calls", fmt.Sprint(calls[:3]), "[Copy Copy Unmap]")
	equal(t, "unmappings: one of each host page, and one of its successor", len(calls), 3*12)
	equal(t, "the part on the host", r.onHost(b), 0)
}

func TestAMoveGetsTheRoomOfPagesThatHaveJustDrained(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: GiB, HostMemory: GiB}, alloc.Options{Policy: spilling(), Limit: alloc.Limit{Bytes: 256 * MiB}})
	r.must(r.KeepStream(0, 1))
	b := r.alloc(alloc.Request{Size: 192 * MiB, Evictable: true, Stream: 1})
	busy := r.alloc(alloc.Request{Size: 256 * MiB, Stream: 1})
	r.must(r.Pin(background, b))
	r.gpu.Work(1, busy.Ptr, busy.Size, time.Millisecond)
	r.must(r.Free(busy, 1))
	r.must(r.Unpin(b, 1))
	r.must(r.SetLimit(0, alloc.Limit{Bytes: 2 * MiB})) // the busy cache starts to drain
	r.must(r.SetLimit(0, alloc.Limit{Bytes: 256 * MiB}))
	r.must(r.Pin(background, b))
	equal(t, "the part on the host", r.onHost(b), 0)
}
