package conformance

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/engine/cuda"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

func TestAnEventMarksTheWorkBeforeIt(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		stream := r.newStream()
		before := r.record(stream)
		finish := r.busy(stream)
		after := r.record(stream)
		must(r, r.dev.WaitEvent(r.Context(), before))
		equal(r, "the earlier event is done", r.done(before), true)
		equal(r, "the later event is done", r.done(after), false)

		cancelled, cancel := context.WithCancel(r.Context())
		cancel()
		if err := r.dev.WaitEvent(cancelled, after); !errors.Is(err, context.Canceled) {
			r.Errorf("a cancelled wait gave %v", err)
		}
		finish()
		must(r, r.dev.WaitEvent(context.Background(), after))
		equal(r, "the later event is done after a wait", r.done(after), true)
	})
}

func TestStreamWaitOrdersWorkWithoutBlocking(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		at := r.memory(small, engine.OnDevice)
		writer, reader := r.newStream(), r.newStream()
		finish := r.busy(writer)
		r.fill(writer, at, small, 3)
		written := get(r.dev.RecordEvent(writer))(r)
		must(r, r.dev.StreamWait(reader, written))
		r.dev.ReleaseEvent(written)
		r.wait(r.newStream()) // likely to record the released event again

		r.check(reader, at, small, 3)
		read := r.record(reader)
		equal(r, "the reader is done before the writer", r.done(read), false)
		finish()
		must(r, r.dev.Synchronize())
		equal(r, "the reader is done after Synchronize", r.done(read), true)
		r.settle()
	})
}

func TestMemoryCallsAndCopiesWaitForNoStream(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		from, to := r.memory(small, engine.OnDevice), r.memory(small, engine.OnHost)
		r.copyAndWait(to, from, small) // the first makes the copy stream
		stream := r.newStream()
		finish := r.busy(stream)
		pending := r.record(stream)

		at, page := r.reserve(large), get(r.dev.CreatePage(large, engine.OnDevice))(r)
		must(r, r.dev.Map(at, large, page))
		must(r, r.dev.SetAccess(at, large))
		r.copyAndWait(to, from, small)
		must(r, r.dev.Unmap(at, large))
		must(r, r.dev.ReleasePage(page))

		equal(r, "the busy stream is done", r.done(pending), false)
		finish()
		must(r, r.dev.Synchronize())
	})
}

func TestStreamIDsOutlastHandles(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		seen := map[uint64]bool{get(r.dev.StreamID(0))(r): true}
		for stream := r.newStream(); len(seen) < 10; stream = r.replace(stream) {
			id := get(r.dev.StreamID(stream))(r)
			equal(r, "the id asked for twice", get(r.dev.StreamID(stream))(r), id)
			equal(r, "the id was seen before", seen[id], false)
			seen[id] = true
		}
	})
}

func TestNoCallButSynchronizeHarmsACapture(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		other := r.newStream()
		earlier := r.record(other)
		from := r.memory(small, engine.OnDevice)

		captured, end := r.capture()
		for _, stream := range []engine.Stream{captured, 0} {
			if _, err := r.dev.RecordEvent(stream); !errors.Is(err, engine.ErrCapturing) {
				r.Errorf("RecordEvent on stream %#x: %v", stream, err)
			}
			if err := r.dev.StreamWait(stream, earlier); !errors.Is(err, engine.ErrCapturing) {
				r.Errorf("StreamWait on stream %#x: %v", stream, err)
			}
			if get(r.dev.StreamID(stream))(r) == get(r.dev.StreamID(other))(r) {
				r.Errorf("stream %#x has another's id", stream)
			}
		}
		must(r, r.dev.WaitEvent(context.Background(), earlier))
		equal(r, "an earlier event is done", r.done(earlier), true)
		r.wait(other)
		get(r.dev.FreeMemory())(r)
		r.copyAndWait(r.memory(small, engine.OnHost), from, small)
		at, page := r.reserve(small), get(r.dev.CreatePage(small, engine.OnDevice))(r)
		must(r, r.dev.Map(at, small, page))
		must(r, r.dev.SetAccess(at, small))
		must(r, r.dev.Unmap(at, small))
		must(r, r.dev.ReleasePage(page))
		end()

		r.wait(captured)
		r.wait(0)
	})
}

func TestCallsAreSafeFromAnyGoroutine(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		const workers = 8
		base := r.reserve(workers * small)
		failures := make([]error, workers)
		var group sync.WaitGroup
		for i := range workers {
			at, stream := base+engine.Ptr(i)*small, r.newStream()
			group.Go(func() {
				for n := 0; n < 20 && failures[i] == nil; n++ {
					failures[i] = cycle(r.dev, at, stream)
				}
			})
		}
		group.Wait()
		must(r, errors.Join(failures...))
	})
}

func cycle(dev engine.Device, at engine.Ptr, stream engine.Stream) error {
	page, createErr := dev.CreatePage(small, engine.OnDevice)
	event, recordErr := dev.RecordEvent(stream)
	defer dev.ReleaseEvent(event)
	runtime.Gosched()
	return errors.Join(createErr, recordErr, dev.Map(at, small, page), dev.SetAccess(at, small),
		dev.WaitEvent(context.Background(), event), dev.Unmap(at, small), dev.ReleasePage(page))
}

// The rest has no counterpart on the simulator, which has no threads or contexts.

func TestThePerThreadStreamIsOneForEachThread(t *testing.T) {
	const perThread engine.Stream = 2
	r := bindingRig(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	here := get(r.dev.StreamID(perThread))(r)
	r.wait(perThread)
	equal(r, "the id asked for twice", get(r.dev.StreamID(perThread))(r), here)

	var there uint64
	var err error
	var group sync.WaitGroup
	group.Go(func() { there, err = r.dev.StreamID(perThread) })
	group.Wait()
	if err != nil || there == here {
		t.Errorf("the id is %d here and %d on another thread: %v", here, there, err)
	}
}

func TestACallersOwnContextStaysCurrentAndItsStreamsWork(t *testing.T) {
	p := newCUDAProgram(t)
	r := newRig(t, cuda.New(), p)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r.wait(0)
	equal(r, "the context of a thread that had none", get(cudriver.CurrentContext())(r), 0)

	own := get(p.card.CreateContext())(r)
	at := r.memory(small, engine.OnDevice)
	sent, received := []byte("through the caller's context"), make([]byte, 28)
	must(r, own.Write(uint64(at), sent))
	must(r, own.Read(received, uint64(at)))
	equal(r, "the bytes", string(received), string(sent))

	// The caller's stream is held up through one of the primary context.
	stream, blocker := engine.Stream(get(own.CreateStream(cudriver.NonBlocking))(r)), r.newStream()
	finish := r.busy(blocker)
	must(r, r.dev.StreamWait(stream, r.record(blocker)))
	event := r.record(stream)
	equal(r, "the caller's stream is done", r.done(event), false)
	if get(r.dev.StreamID(stream))(r) == get(r.dev.StreamID(blocker))(r) {
		t.Error("streams of two contexts have one id")
	}
	equal(r, "the current context", get(cudriver.CurrentContext())(r), own)

	finish()
	must(r, own.Destroy())
	must(r, r.dev.WaitEvent(t.Context(), event))
}

func TestAResetUnderTheDeviceIsAnErrorAndNoCrash(t *testing.T) {
	useDriver(t)
	card := get(cudriver.FindDevice(0))(t)
	dev := get(cuda.New().Open(0))(t)
	event := get(dev.RecordEvent(0))(t)
	dev.ReleaseEvent(get(dev.RecordEvent(0))(t))

	must(t, card.Reset())
	if _, err := dev.EventDone(event); err == nil {
		t.Error("an event outlived its context")
	}
	again := get(cuda.New().Open(0))(t) // the context comes back under the same handle
	_, queryErr := dev.EventDone(event)
	_, recordErr := dev.RecordEvent(0)
	for _, err := range []error{queryErr, recordErr, dev.StreamWait(0, event), dev.WaitEvent(t.Context(), event)} {
		if err == nil || !strings.Contains(err.Error(), "has reset the device") {
			t.Errorf("got %v", err)
		}
	}
	must(t, dev.Close())
	must(t, again.WaitEvent(t.Context(), get(again.RecordEvent(0))(t)))
	must(t, again.Close())
}
