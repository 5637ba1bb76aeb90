package alloc_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

// The simulator reports a wait for a context that has a capture, so every rig here checks that too.

var twoCards = []simgpu.Card{{Total: GiB}, {Total: GiB}}

const captured, other alloc.Stream = 7, 8

func TestBeginCaptureWaitsForWhatWouldBreakIt(t *testing.T) {
	for name, c := range map[string]struct {
		stop      simgpu.Call
		peers     bool
		capturing int
		waits     bool
	}{
		"a wait for its context":           {simgpu.Synchronize, false, 0, true},
		"a move":                           {simgpu.Copy, false, 0, true},
		"a wait of a pool that it may use": {simgpu.Synchronize, true, 1, true},
		"a wait of an unrelated pool":      {simgpu.Synchronize, false, 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			interleave(t, twoCards, alloc.Options{}, func(r *rig, s *stopper) {
				r.bytes(MiB)
				if c.peers {
					r.must(r.AllowPeer(0, 1))
				}
				s.StopAt(c.stop, 1)
				pausing := start(r.pause)
				s.AwaitStop()
				beginning := start(func() error { return r.BeginCapture(c.capturing) })
				equal(t, "whether BeginCapture waits", beginning.waits(), c.waits)
				s.Go()
				r.must(beginning.result())
				_ = pausing.result() // it is refused if the capture came before its move
			})
		})
	}
}

func TestNoContextIsWaitedForDuringADeclaredCapture(t *testing.T) {
	for name, capturing := range map[string]int{"its own": 0, "a peer's": 1} {
		t.Run(name, func(t *testing.T) {
			r := newRigOn(t, simgpu.New(twoCards...), alloc.Options{}, unwrapped)
			b := r.bytes(MiB)
			r.must(r.AllowPeer(0, 1))
			r.must(r.BeginCapture(capturing))
			r.must(r.FreeAfterWork(b, false))
			r.must(r.Trim(background, 0))
			equal(t, "whether WaitForWork fails", r.WaitForWork(0) != nil, true)
			equal(t, "whether Pause fails", r.pause() != nil, true)
			equal(t, "waits", r.gpu.Calls(simgpu.Synchronize), 0)
			equal(t, "live during the capture", r.stats().Live, MiB)
			r.must(r.EndCapture(capturing))
			equal(t, "live after it", r.stats().Live, 0)
		})
	}
}

// nonBlocking hides captures from the default stream, as a stream made with CU_STREAM_NON_BLOCKING does.
// Unless watches is set, it cannot follow one either.
type nonBlocking struct {
	alloc.Driver
	watches bool
}

func (n nonBlocking) Open(ordinal int) (alloc.Device, error) {
	device, err := n.Driver.Open(ordinal)
	if err != nil || !n.watches {
		return struct{ alloc.Device }{device}, err
	}
	return hiddenCaptures{device}, nil
}

type hiddenCaptures struct{ alloc.Device }

func (d hiddenCaptures) WatchCapture(stream alloc.Stream) (gpu.CaptureWatch, error) {
	if stream == 0 {
		return nil, nil
	}
	return d.Device.(gpu.CaptureWatcher).WatchCapture(stream)
}

func TestTimersAndTrimLeaveAnUndeclaredCaptureWhole(t *testing.T) {
	hidden := func(watches bool) func(alloc.Driver) alloc.Driver {
		return func(driver alloc.Driver) alloc.Driver { return nonBlocking{driver, watches} }
	}
	freeOnIt := func(r *rig, b alloc.Block) { r.must(r.Free(b, captured)) }
	for name, c := range map[string]struct {
		wrap func(alloc.Driver) alloc.Driver
		kept bool
		sign func(*rig, alloc.Block) // all that the engine gets to see of the capture
	}{
		"that blocks the default stream":          {unwrapped, false, func(*rig, alloc.Block) {}},
		"with a free on it":                       {hidden(true), false, freeOnIt},
		"with a block made on it":                 {hidden(true), false, func(r *rig, _ alloc.Block) { r.alloc(alloc.Request{Size: KiB, Stream: captured}) }},
		"that an adapter noticed":                 {hidden(true), false, func(r *rig, _ alloc.Block) { r.must(r.NoticeCapture(0, captured)) }},
		"on a kept stream that cannot be watched": {hidden(false), true, freeOnIt},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRigOver(t, twoCards[0], alloc.Options{}, c.wrap)
			if c.kept {
				r.must(r.KeepStream(0, captured))
			}
			b := r.alloc(alloc.Request{Size: 32 * MiB, Stream: captured})
			// Only a wait for the whole context can release this one: its free got no event.
			orphan := r.alloc(alloc.Request{Size: 32 * MiB, Stream: other})
			r.gpu.Inject(simgpu.FailAll(simgpu.RecordEvent))
			r.must(r.Free(orphan, other))
			r.gpu.Inject(nil)

			r.gpu.BeginCapture(captured)
			c.sign(r, b)
			r.must(r.SetLimit(0, alloc.Limit{Bytes: 16 * MiB})) // which leaves a timer the pages to release
			r.clock.Advance(time.Second)
			r.must(r.Trim(background, 0))
			equal(t, "waits during the capture", r.gpu.Calls(simgpu.Synchronize), 0)

			r.gpu.EndCapture(captured)
			r.must(r.Trim(background, 0))
			stats := r.stats()
			equal(t, "whole pages held with nothing on them", (stats.Held-stats.Live)/(16*MiB), 0)
		})
	}
}

func TestTimersStopWaitingForAProgramThatCapturesUndeclared(t *testing.T) {
	for hasCaptured, waits := range map[bool]int{false: 1, true: 0} {
		r := newRig(t, twoCards[0], alloc.Options{})
		b := r.alloc(alloc.Request{Size: 32 * MiB, Stream: other})
		if hasCaptured {
			r.gpu.BeginCapture(captured)
			r.must(r.NoticeCapture(0, captured))
			r.gpu.EndCapture(captured)
		}
		r.gpu.Inject(simgpu.FailAll(simgpu.RecordEvent))
		r.must(r.Free(b, other))
		r.must(r.SetLimit(0, alloc.Limit{Bytes: 16 * MiB}))
		r.clock.Advance(time.Second)
		r.gpu.Inject(nil)
		equal(t, "waits", r.gpu.Calls(simgpu.Synchronize), waits)
	}
}

func TestAFreeAfterWorkWaitsOnceForABatch(t *testing.T) {
	r := newRig(t, twoCards[0], alloc.Options{})
	first, last := r.bytes(MiB), r.bytes(MiB)
	r.gpu.Work(other, first.Ptr, first.Size, time.Second)
	r.must(r.FreeAfterWork(first, true))
	is(t, r.FreeAfterWork(first, true), alloc.ErrUnknownBlock)
	r.must(r.FreeAfterWork(last, false))
	equal(t, "waits", r.gpu.Calls(simgpu.Synchronize), 1)
	equal(t, "live", r.stats().Live, 0)
	equal(t, "the next block", r.bytes(MiB).Ptr, first.Ptr)
}

func TestAFreeAfterWorkThatComesDuringAWaitGetsAWaitOfItsOwn(t *testing.T) {
	interleave(t, twoCards, alloc.Options{}, func(r *rig, s *stopper) {
		early, late := r.bytes(MiB), r.bytes(2*MiB)
		s.StopAt(simgpu.Synchronize, 1)
		freeing := start(func() error { return r.FreeAfterWork(early, false) })
		s.AwaitStop()
		r.must(r.FreeAfterWork(late, true))
		s.Go()
		r.must(freeing.result())
		equal(t, "live", r.stats().Live, late.Size)
	})
}

func TestAShortageMakesTheFreesThatACapturePutOff(t *testing.T) {
	r := newRig(t, twoCards[0], alloc.Options{})
	b := r.bytes(768 * MiB)
	r.gpu.BeginCapture(captured)
	r.must(r.FreeAfterWork(b, false))
	r.gpu.EndCapture(captured)
	equal(t, "live", r.stats().Live, b.Size)
	r.bytes(768 * MiB)
}

func TestAGraphDestroyedDuringACaptureIsReleasedAtItsEnd(t *testing.T) {
	r := newRig(t, twoCards[0], alloc.Options{})
	r.must(r.BeginCapture(0))
	r.must(r.Free(r.alloc(alloc.Request{Size: 32 * MiB, Graph: 1}), 0))
	r.must(r.ReleaseGraphAfterWork(0, 1))
	equal(t, "cached during the capture", r.stats().Cached, 0)
	r.must(r.EndCapture(0))
	equal(t, "cached after it", r.stats().Cached, 32*MiB)
}

func TestAStreamEndsOnlyTheCaptureThatItBegan(t *testing.T) {
	r := newRig(t, twoCards[0], alloc.Options{})
	r.bytes(MiB)
	mine, theirs := alloc.CaptureKey{Stream: 2, Thread: 1}, alloc.CaptureKey{Stream: 2, Thread: 2}
	first, err := r.BeginStreamCapture(0, mine)
	again, errAgain := r.BeginStreamCapture(0, mine)
	wrong, errWrong := r.EndStreamCapture(theirs)
	r.must(errors.Join(err, errAgain, errWrong))
	equal(t, "begun, begun again, ended by another", [3]bool{first, again, wrong}, [3]bool{true, false, false})
	equal(t, "whether WaitForWork fails", r.WaitForWork(0) != nil, true)
	ended, err := r.EndStreamCapture(mine)
	r.must(errors.Join(err, r.WaitForWork(0)))
	equal(t, "ended", ended, true)
}

// Only the first thread's Synchronize covers the context that is current on that thread.
func TestOnlyItsOwnWaitEndsAFreeAfterWork(t *testing.T) {
	interleave(t, twoCards, alloc.Options{}, func(r *rig, s *stopper) {
		mine, theirs := r.bytes(32*MiB), r.bytes(MiB)
		s.StopAt(simgpu.Synchronize, 1)
		freeing := start(func() error { return r.FreeAfterWork(mine, false) })
		s.AwaitStop()
		r.must(r.FreeAfterWork(theirs, false))
		next := r.bytes(32 * MiB)
		s.Go()
		r.must(freeing.result())
		equal(t, "whether the block was reused before its own wait ended", next.Ptr == mine.Ptr, false)
	})
}

// A capture that began on gpu 0 has been joined, through an event, by a non-blocking stream of gpu 1.
func TestAFreeAfterWorkSparesACaptureThatSpansDevices(t *testing.T) {
	driver := simgpu.New(twoCards...)
	r := newRigOn(t, driver, alloc.Options{}, func(d alloc.Driver) alloc.Driver { return nonBlocking{d, true} })
	b, err := r.Alloc(background, alloc.Request{Size: MiB, Device: 1})
	r.must(err)
	_, err = r.BeginStreamCapture(0, alloc.CaptureKey{Stream: captured})
	r.must(err)
	driver.GPU(1).BeginCapture(other)
	err = r.FreeAfterWork(b, false)
	driver.GPU(1).EndCapture(other)
	r.must(errors.Join(err, driver.GPU(1).Err()))
}

// After a kernel's fault every call fails.
func TestAFreeAfterWorkReportsAFailedDevice(t *testing.T) {
	r := newRig(t, twoCards[0], alloc.Options{})
	b := r.bytes(MiB)
	r.must(r.Free(r.bytes(MiB), 0))
	r.gpu.Inject(func(simgpu.Call) error { return simgpu.ErrInjected })
	err := r.FreeAfterWork(b, false)
	r.gpu.Inject(nil)
	is(t, err, simgpu.ErrInjected)
}

// Captured work has no order between its streams but what the program gave it.
func TestAGraphOfManyStreamsNeverHandsOneTheMemoryOfAnother(t *testing.T) {
	const streams = 100
	r := newRig(t, twoCards[0], alloc.Options{})
	r.must(r.BeginCapture(0))
	var blocks [streams]alloc.Block
	request := func(i int) alloc.Request { return alloc.Request{Size: 4 * KiB, Stream: alloc.Stream(1 + i), Graph: 1} }
	for i := range blocks {
		r.gpu.BeginCapture(request(i).Stream)
		blocks[i] = r.alloc(request(i))
	}
	for i, b := range blocks {
		r.must(r.Free(b, request(i).Stream))
	}
	for range 2 * streams {
		got := r.alloc(request(0))
		if i := slices.IndexFunc(blocks[:], func(b alloc.Block) bool { return b.Ptr == got.Ptr }); i > 0 {
			t.Fatalf("stream 0 got the memory of stream %d", i)
		}
	}
	for i := range blocks {
		r.gpu.EndCapture(request(i).Stream)
	}
	r.must(r.EndCapture(0))
}
