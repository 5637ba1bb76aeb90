package conformance

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/engine/cuda"
	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

// A latch is a word of host memory that a stream of any context can wait for. It holds
// that stream up with no work in another context, which would hide a wait that is missing.
type latch struct {
	at   uint64
	word *atomic.Uint32
}

// openAfter is ample for a call that lacks its wait to return first.
const openAfter = 50 * time.Millisecond

func newLatch(t testing.TB, c cudriver.Context) *latch {
	t.Helper()
	l := &latch{at: get(c.AllocHost(4))(t)}
	l.word = *(**atomic.Uint32)(unsafe.Pointer(&l.at))
	l.word.Store(0)
	t.Cleanup(func() {
		l.open()
		must(t, c.Synchronize())
		must(t, c.FreeHost(l.at))
	})
	return l
}

func (l *latch) open() { l.word.Store(1) }

// outlasts opens the latch a little after a call has begun, and reports whether the call waited for that.
func (l *latch) outlasts(call func()) bool {
	opened := make(chan struct{})
	time.AfterFunc(openAfter, func() {
		l.open()
		close(opened)
	})
	defer func() { <-opened }()
	call()
	return l.word.Load() != 0
}

func (p *cudaProgram) newGreen() cudriver.Green {
	p.t.Helper()
	green := get(p.card.CreateGreen())(p.t)
	p.t.Cleanup(func() { must(p.t, green.Destroy()) })
	return green
}

// within runs calls on a thread where a context is current.
func within(t testing.TB, c cudriver.Context, calls func()) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	must(t, c.Push())
	defer func() { must(t, cudriver.PopContext()) }()
	calls()
}

// newOwnContext returns one that is noted, and current nowhere.
func (p *cudaProgram) newOwnContext() cudriver.Context {
	p.t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own := get(p.card.CreateContext())(p.t)
	must(p.t, cudriver.PopContext())
	cudriver.NoteContext(own)
	return own
}

func TestWaitsForAllWorkCoverOtherContexts(t *testing.T) {
	for name, place := range map[string]func(*cudaProgram) (cudriver.Context, cudriver.Stream){
		"a green context's default stream": func(p *cudaProgram) (cudriver.Context, cudriver.Stream) {
			return p.newGreen().Context, cudriver.DefaultStream
		},
		"a green context's other stream": func(p *cudaProgram) (cudriver.Context, cudriver.Stream) {
			green := p.newGreen()
			stream := get(green.CreateStream())(p.t)
			p.t.Cleanup(func() { must(p.t, green.Context.DestroyStream(stream)) })
			return green.Context, stream
		},
		"a noted context": func(p *cudaProgram) (cudriver.Context, cudriver.Stream) {
			own := p.newOwnContext()
			p.t.Cleanup(func() {
				cudriver.ForgetContext(own)
				must(p.t, own.Destroy())
			})
			return own, cudriver.DefaultStream
		},
	} {
		heldUp := func(t *testing.T) (*rig, *latch) {
			t.Helper()
			p := newCUDAProgram(t)
			r := newRig(t, cuda.New(), p)
			context, stream := place(p)
			l := newLatch(t, context)
			must(t, context.AwaitValue(stream, l.at, 1))
			return r, l
		}
		t.Run(name+"/MarkWork", func(t *testing.T) {
			r, l := heldUp(t)
			mark := r.mark()
			equal(r, "the mark has ended early", r.ended(mark, openAfter), false)
			l.open()
			equal(r, "the mark has ended", r.ended(mark, enough), true)
		})
		t.Run(name+"/Synchronize", func(t *testing.T) {
			r, l := heldUp(t)
			equal(r, "it waited", l.outlasts(func() { must(r, r.dev.Synchronize()) }), true)
		})
	}
}

func TestAMarkOutlivesAContextThatIsForgotten(t *testing.T) {
	p := newCUDAProgram(t)
	r := newRig(t, cuda.New(), p)
	own, l := p.newOwnContext(), newLatch(t, p.context)
	must(r, own.AwaitValue(cudriver.DefaultStream, l.at, 1))
	mark := r.mark()
	equal(r, "forgetting waited for the work", l.outlasts(func() { cudriver.ForgetContext(own) }), true)
	must(r, own.Destroy())
	equal(r, "the mark has ended", r.ended(mark, enough), true)
	must(r, r.dev.Synchronize())
}

func TestStreamWaitHoldsAGreenContextsDefaultStream(t *testing.T) {
	p := newCUDAProgram(t)
	r := newRig(t, cuda.New(), p)
	green, blocker, l := p.newGreen().Context, r.newStream(), newLatch(t, p.context)
	must(r, p.context.AwaitValue(cudriver.Stream(blocker), l.at, 1))
	event := r.record(blocker)
	within(t, green, func() { must(r, r.dev.StreamWait(0, event)) })
	equal(r, "the stream waited", l.outlasts(func() { must(r, green.WaitStream(cudriver.DefaultStream)) }), true)
}

func TestAFreedBlockKeepsItsPagesForAGreenContext(t *testing.T) {
	type pool struct {
		*alloc.Engine
		*cudaProgram
	}
	trim := func(p *pool) { must(p.t, p.Trim(p.t.Context(), 0)) }
	for name, reclaim := range map[string]func(*pool, cudriver.Context){
		"a trim there": func(p *pool, green cudriver.Context) { within(p.t, green, func() { trim(p) }) },
		"a trim elsewhere, after a notice": func(p *pool, green cudriver.Context) {
			within(p.t, green, func() { must(p.t, p.NoticeCapture(0, 0)) })
			trim(p)
		},
		"a request of another stream": func(p *pool, green cudriver.Context) {
			stream := p.newStream()
			within(p.t, green, func() { get(p.Alloc(p.t.Context(), engine.Request{Size: large, Stream: stream}))(p.t) })
			must(p.t, p.waitFor(stream))
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := &pool{cudaProgram: newCUDAProgram(t)}
			p.Engine = get(alloc.New(alloc.Options{Driver: cuda.New(), Limit: alloc.Limit{Bytes: large}}, alloc.Wiring{}))(t)
			t.Cleanup(func() { must(t, p.Close()) })
			green := p.newGreen().Context
			l := newLatch(t, green)
			block := get(p.Alloc(t.Context(), engine.Request{Size: large}))(t)
			must(t, green.AwaitValue(cudriver.DefaultStream, l.at, 1))
			must(t, green.WriteValue(cudriver.DefaultStream, uint64(block.Ptr), 1))
			must(t, p.Free(block, 0))
			equal(t, "it waited", l.outlasts(func() { reclaim(p, green) }), true)
			p.settle()
		})
	}
}
