package conformance

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/engine/cuda"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

// enough is a patience that no test's work outlasts.
const enough = time.Minute

func (r *rig) mark() gpu.WorkMark {
	r.Helper()
	mark := get(r.dev.(gpu.WorkMarker).MarkWork())(r)
	r.Cleanup(mark.Close)
	return mark
}

func (r *rig) ended(mark gpu.WorkMark, patience time.Duration) bool {
	r.Helper()
	return get(mark.Wait(r.Context(), patience))(r)
}

func TestAMarkCoversEveryStreamAndNoLaterWork(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		stream := r.newStream()
		before := r.mark()
		finish := r.busy(stream)
		after := r.mark()
		equal(r, "the earlier mark has ended", r.ended(before, enough), true)
		equal(r, "the later mark has ended at a look", r.ended(after, 0), false)
		equal(r, "the later mark has ended after a short wait", r.ended(after, time.Millisecond), false)

		cancelled, cancel := context.WithCancel(r.Context())
		cancel()
		equal(r, "the later mark has ended after a cancelled wait", get(after.Wait(cancelled, enough))(r), false)
		finish()
		equal(r, "the later mark has ended", r.ended(after, enough), true)
		equal(r, "the later mark has ended at a second look", r.ended(after, 0), true)
	})
}

func TestAMarkThatIsGivenUpHoldsNothingBack(t *testing.T) {
	p := newCUDAProgram(t)
	r := newRig(t, cuda.New(), p)
	waiter, writer := cudriver.Stream(r.newStream()), cudriver.Stream(r.newStream())
	l := newLatch(r, p.context)
	must(r, p.context.AwaitValue(waiter, l.at, 1))
	mark := r.mark()
	equal(r, "work that waits for later work has ended", r.ended(mark, 10*time.Millisecond), false)
	mark.Close()

	must(r, p.context.WriteValue(writer, l.at, 1))
	equal(r, "all the work has ended", r.ended(r.mark(), enough), true)
}

func TestWaitingForAMarkHarmsNoLaterCapture(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		mark := r.mark()
		_, end := r.capture()
		equal(r, "the mark has ended", r.ended(mark, enough), true)
		mark.Close()
		end()
	})
}

func TestZeroClearsJustItsBytesAndWaitsForNoStream(t *testing.T) {
	const from, size = 3, small + 1001 // across the edge between a page of each kind
	p := newCUDAProgram(t)
	r := newRig(t, cuda.New(), p)
	at := r.reserve(2 * small)
	r.place(at, small, r.page(small, engine.OnDevice))
	r.place(at+small, small, r.page(small, engine.OnHost))
	want, got := bytes.Repeat([]byte{7}, 2*small), make([]byte, 2*small)
	zero := func() {
		event := get(r.dev.(gpu.Zeroer).Zero(at+from, size))(r)
		must(r, r.dev.WaitEvent(r.Context(), event))
		r.dev.ReleaseEvent(event)
	}
	zero() // the first makes the stream, and may load a kernel
	for _, page := range []uint64{0, small} {
		must(r, p.context.Write(uint64(at)+page, want[:small]))
	}
	must(r, r.dev.Synchronize())

	stream := r.newStream()
	finish := r.busy(stream)
	pending := r.record(stream)
	zero()
	equal(r, "the busy stream is done", r.done(pending), false)
	finish()

	for _, page := range []uint64{0, small} {
		must(r, p.context.Read(got[page:page+small], uint64(at)+page))
	}
	clear(want[from : from+size])
	equal(r, "only the range is cleared", bytes.Equal(got, want), true)
}
