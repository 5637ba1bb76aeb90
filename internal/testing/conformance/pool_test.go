package conformance

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/engine/cuda"
	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
	"github.com/gpupolicy/gpupolicy/policies"
)

var loadSpill = sync.OnceValues(func() (*hostabi.Policy, error) {
	module, err := policies.Read("spill")
	if err != nil {
		return nil, err
	}
	return hostabi.Load(module, hostabi.Options{})
})

// A pool is the engine over the binding under the spill policy, and a program
// that knows what each of its blocks should hold. Ticks wait for clock.
type pool struct {
	*engine.Engine
	*cudaProgram
	clock    *simgpu.Clock
	watcher  *watcher
	saboteur *saboteur
	blocks   []*block
	lastSeed uint64
}

type block struct {
	engine.Block
	stream    engine.Stream
	seed      uint64
	evictable bool
	pinned    bool
}

func newPool(t testing.TB, limit uint64, exclusive bool) *pool {
	t.Helper()
	p := &pool{
		cudaProgram: newCUDAProgram(t),
		clock:       simgpu.New().Clock(),
		watcher:     &watcher{fixed: map[engine.Ptr]uint64{}},
		saboteur:    &saboteur{Policy: get(loadSpill())(t)},
	}
	p.Engine = get(engine.New(engine.Options{
		Driver: p.watcher, Policy: p.saboteur, Clock: p.clock, Limit: engine.Limit{Bytes: limit}, Exclusive: exclusive,
	}))(t)
	t.Cleanup(func() {
		p.watcher.allowMoves(true)
		must(t, p.Close())
	})
	return p
}

// request is Alloc, which in exclusive mode may move anything. The block is not yet written.
func (p *pool) request(r engine.Request) (*block, error) {
	allocated, err := p.Alloc(p.t.Context(), r)
	if err != nil {
		return nil, err
	}
	b := &block{Block: allocated, stream: r.Stream, evictable: r.Evictable}
	p.watcher.fix(b.Block, !b.evictable)
	p.blocks = append(p.blocks, b)
	return b, nil
}

// written returns a new block whose writing is still queued.
func (p *pool) written(size uint64, evictable bool) *block {
	p.t.Helper()
	b := get(p.request(engine.Request{Size: size, Stream: p.newStream(), Evictable: evictable}))(p.t)
	if evictable {
		must(p.t, p.pin(b))
	}
	p.write(b)
	if evictable {
		must(p.t, p.unpin(b))
	}
	return b
}

// write is slow to start, so that a move that does not wait for it copies the old bytes.
func (p *pool) write(b *block) {
	p.t.Helper()
	p.lastSeed++
	b.seed = p.lastSeed
	must(p.t, p.verifier.Spin(b.stream, 500*time.Microsecond))
	p.fill(b.stream, b.Ptr, b.Size, b.seed)
}

func (p *pool) pin(b *block) error {
	err := p.Pin(p.t.Context(), b.Block)
	b.pinned = err == nil
	p.watcher.fix(b.Block, b.pinned)
	return err
}

func (p *pool) unpin(b *block) error {
	b.pinned = false
	p.watcher.fix(b.Block, false)
	return p.Unpin(b.Block, b.stream)
}

func (p *pool) free(b *block) error {
	p.blocks = slices.DeleteFunc(p.blocks, func(other *block) bool { return other == b })
	p.watcher.fix(b.Block, false)
	return p.Free(b.Block, b.stream)
}

// moving runs a call that may move any block: a pause, a resume, or an exclusive Alloc.
func (p *pool) moving(call func() error) error {
	p.watcher.allowMoves(true)
	defer p.watcher.allowMoves(false)
	return call()
}

func (p *pool) onHost(b *block) uint64 {
	p.t.Helper()
	info, found := p.Find(b.Device, b.Ptr)
	equal(p.t, "the block is live", found, true)
	return info.Host
}

// readBack has kernels check every block where it lies. Nothing moves
// meanwhile, as nothing calls the engine, so it needs no pins.
func (p *pool) readBack() {
	p.t.Helper()
	for _, b := range p.blocks {
		if b.seed != 0 {
			p.check(b.stream, b.Ptr, b.Size, b.seed)
		}
	}
	p.settle()
	must(p.t, p.watcher.err())
}

// A watcher is the CUDA driver, and objects when a page leaves from under a fixed block.
type watcher struct {
	engine.Device
	hostPagesMade atomic.Int64

	mu       sync.Mutex
	fixed    map[engine.Ptr]uint64
	mayMove  bool
	violated error
}

func (w *watcher) Open(ordinal int) (_ engine.Device, err error) {
	if w.Device, err = cuda.New().Open(ordinal); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *watcher) CreatePage(size uint64, where engine.Location) (engine.Page, error) {
	if where == engine.OnHost {
		w.hostPagesMade.Add(1)
	}
	return w.Device.CreatePage(size, where)
}

func (w *watcher) Unmap(at engine.Ptr, size uint64) error {
	w.mu.Lock()
	for start, length := range w.fixed {
		if !w.mayMove && at < start+engine.Ptr(length) && start < at+engine.Ptr(size) {
			w.violated = fmt.Errorf("the page at %#x left from under the fixed block at %#x", at, start)
		}
	}
	w.mu.Unlock()
	return w.Device.Unmap(at, size)
}

func (w *watcher) fix(b engine.Block, fixed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.fixed, b.Ptr)
	if fixed {
		w.fixed[b.Ptr] = b.Size
	}
}

func (w *watcher) allowMoves(allowed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.mayMove = allowed
}

func (w *watcher) err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.violated
}

// A saboteur is a policy that faults when its countdown of hook calls reaches zero.
type saboteur struct {
	engine.Policy
	countdown atomic.Int64
}

type sabotaged struct {
	wire.Instance
	by *saboteur
}

func (s *saboteur) Start() (wire.Instance, error) {
	instance, err := s.Policy.Start()
	return sabotaged{instance, s}, err
}

// spoil leaves the reply filled in, as a trap at the end of a hook would.
func (s sabotaged) spoil(decided bool, err error) (bool, error) {
	if s.by.countdown.Add(-1) == 0 {
		return decided, errors.New("sabotage")
	}
	return decided, err
}

func (s sabotaged) Grow(p *wire.Pool, in *wire.Request, out *wire.Growth) (bool, error) {
	return s.spoil(s.Instance.Grow(p, in, out))
}

func (s sabotaged) Evict(p *wire.Pool, in *wire.Eviction, out *wire.Victims) (bool, error) {
	return s.spoil(s.Instance.Evict(p, in, out))
}

func (s sabotaged) OOMRetry(p *wire.Pool, in *wire.Shortage, out *wire.Recovery) (bool, error) {
	return s.spoil(s.Instance.OOMRetry(p, in, out))
}

func (s sabotaged) Tick(p *wire.Pool, out *wire.Adjustment) (bool, error) {
	return s.spoil(s.Instance.Tick(p, out))
}
