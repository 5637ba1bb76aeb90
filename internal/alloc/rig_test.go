package alloc_test

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

const (
	KiB = units.KiB
	MiB = units.MiB
	GiB = units.GiB
)

var alternatives = alloc.Alternatives{Unbounded: "lazyinit", Spilling: "spill", HostCap: "max_host"}

var background = context.Background()

// tester is what testing.T, testing.B and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// A rig is an engine on a simulated card. At the end of the test it is audited, closed and checked for leaks.
type rig struct {
	*alloc.Engine
	t     tester
	gpu   *simgpu.GPU
	clock *simgpu.Clock
}

func newRig(t tester, card simgpu.Card, options alloc.Options) *rig {
	t.Helper()
	return newRigOver(t, card, options, unwrapped)
}

func unwrapped(driver alloc.Driver) alloc.Driver { return driver }

func newRigOver(t tester, card simgpu.Card, options alloc.Options, wrap func(alloc.Driver) alloc.Driver) *rig {
	t.Helper()
	return newRigOn(t, simgpu.New(card), options, wrap)
}

// newRigOn is for a machine with several cards. The rig's gpu is the first.
func newRigOn(t tester, driver *simgpu.Driver, options alloc.Options, wrap func(alloc.Driver) alloc.Driver) *rig {
	t.Helper()
	return newWiredRig(t, driver, options, wrap, alloc.Wiring{Alternatives: alternatives})
}

func newWiredRig(t tester, driver *simgpu.Driver, options alloc.Options, wrap func(alloc.Driver) alloc.Driver, wiring alloc.Wiring) *rig {
	t.Helper()
	options.Driver, options.Clock = wrap(driver), driver.Clock()
	e, err := alloc.New(options, wiring)
	if err != nil {
		t.Fatalf("%v", err)
	}
	r := &rig{Engine: e, t: t, gpu: driver.GPU(0), clock: driver.Clock()}
	t.Cleanup(func() {
		r.must(r.Audit())
		r.must(r.Close())
		r.must(r.gpu.Err())
		if left := r.gpu.InUse(); left != (simgpu.InUse{}) {
			t.Fatalf("Close left %+v", left)
		}
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r *rig) alloc(request alloc.Request) alloc.Block {
	r.t.Helper()
	b, err := r.Alloc(background, request)
	r.must(err)
	r.gpu.Claim(request.Stream, b.Ptr, b.Size)
	return b
}

func (r *rig) bytes(size uint64) alloc.Block {
	r.t.Helper()
	return r.alloc(alloc.Request{Size: size})
}

func (r *rig) refused(request alloc.Request) *alloc.OutOfMemoryError {
	r.t.Helper()
	_, err := r.Alloc(background, request)
	var refusal *alloc.OutOfMemoryError
	if !errors.As(err, &refusal) || !errors.Is(err, alloc.ErrOutOfMemory) {
		r.t.Fatalf("got %v, want an out-of-memory error", err)
	}
	return refusal
}

func (r *rig) stats() alloc.Stats { return r.Stats()[0] }

func (r *rig) onHost(b alloc.Block) uint64 {
	r.t.Helper()
	info, found := r.Find(0, b.Ptr)
	if !found {
		r.t.Fatalf("block %#x is not live", b.Ptr)
	}
	return info.Host
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func is(t tester, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// A script is a policy made of Go functions, each optional. It is its own instance.
type script struct {
	start   func() error
	reserve func(*wire.Pool, *wire.Plan) error
	grow    func(*wire.Pool, *wire.Request, *wire.Growth) error
	evict   func(*wire.Pool, *wire.Eviction, *wire.Victims) error
	retry   func(*wire.Pool, *wire.Shortage, *wire.Recovery) error
	tick    func(*wire.Pool, *wire.Adjustment) error

	starts, running atomic.Int64
}

func (s *script) Name() string { return "script" }

func (s *script) Start() (wire.Instance, error) {
	s.starts.Add(1)
	if s.start != nil {
		if err := s.start(); err != nil {
			return nil, err
		}
	}
	s.running.Add(1)
	return s, nil
}

func (s *script) Close() error {
	s.running.Add(-1)
	return nil
}

func (s *script) Hooks() (hooks wire.Hooks) {
	for i, has := range []bool{s.reserve != nil, s.grow != nil, s.evict != nil, s.retry != nil, s.tick != nil} {
		if has {
			hooks |= 1 << i
		}
	}
	return hooks
}

func (s *script) Reserve(p *wire.Pool, out *wire.Plan) (bool, error) { return true, s.reserve(p, out) }

func (s *script) Grow(p *wire.Pool, in *wire.Request, out *wire.Growth) (bool, error) {
	return true, s.grow(p, in, out)
}

func (s *script) Evict(p *wire.Pool, in *wire.Eviction, out *wire.Victims) (bool, error) {
	return true, s.evict(p, in, out)
}

func (s *script) OOMRetry(p *wire.Pool, in *wire.Shortage, out *wire.Recovery) (bool, error) {
	return true, s.retry(p, in, out)
}

func (s *script) Tick(p *wire.Pool, out *wire.Adjustment) (bool, error) { return true, s.tick(p, out) }

func planning(plan wire.Plan) *script {
	return &script{reserve: func(_ *wire.Pool, out *wire.Plan) error {
		*out = plan
		return nil
	}}
}

// packing always moves pages rather than create them.
func packing() *script {
	return &script{grow: func(_ *wire.Pool, r *wire.Request, out *wire.Growth) error {
		out.Move = r.Missing
		return nil
	}}
}

// spilling packs, and when refused takes every step in turn.
func spilling() *script {
	s := packing()
	s.evict = func(_ *wire.Pool, e *wire.Eviction, out *wire.Victims) error {
		for i := range e.Candidates {
			out.Order = append(out.Order, uint32(i))
		}
		return nil
	}
	s.retry = func(_ *wire.Pool, s *wire.Shortage, out *wire.Recovery) error {
		switch {
		case !s.TriedWait:
			out.Action = wire.WaitForWork
		case s.Evictable > 0 && !s.TriedEvict:
			out.Action = wire.Evict
		case !s.TriedHost:
			out.Action = wire.UseHost
		}
		return nil
	}
	return s
}

func always(step wire.Recovery) *script {
	return &script{retry: func(_ *wire.Pool, _ *wire.Shortage, out *wire.Recovery) error {
		*out = step
		return nil
	}}
}
