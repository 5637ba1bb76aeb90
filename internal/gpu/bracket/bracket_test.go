package bracket

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

const patience = 2 * time.Second

type rig struct {
	Gate
	t                             *testing.T
	arrived, interrupted, entered atomic.Int32
	shownWaiting                  atomic.Bool
}

func (r *rig) Arrived() {
	r.shownWaiting.Store(r.Traffic().Waiting)
	r.arrived.Add(1)
}

func (r *rig) Interrupted() { r.interrupted.Add(1) }

// inVirtualTime also fails a test that leaves a goroutine waiting.
func inVirtualTime(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		r.Attach(r)
		test(t, r)
	})
}

// arrive has another goroutine get as far into the gate as it can.
func (r *rig) arrive(ctx context.Context) {
	go func() {
		r.Enter(ctx)
		r.entered.Add(1)
	}()
	synctest.Wait()
}

func (r *rig) leave() {
	if err := r.Leave(); err != nil {
		r.t.Error(err)
	}
}

func (r *rig) expect(entered int32, want gpu.Traffic) {
	r.t.Helper()
	synctest.Wait()
	if got := r.Traffic(); got != want || r.entered.Load() != entered {
		r.t.Errorf("%d entered, with %+v; want %d, with %+v", r.entered.Load(), got, entered, want)
	}
}

func TestAnOpenGateCountsAndTellsNobody(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		r.arrive(ended)
		r.expect(1, gpu.Traffic{Inside: true})
		r.leave()
		if err := r.Leave(); !errors.Is(err, invalid.Err) {
			t.Errorf("a Leave too many: %v", err)
		}
		r.expect(1, gpu.Traffic{Passed: 1})
		if r.arrived.Load()+r.interrupted.Load() != 0 {
			t.Error("the keeper was told")
		}
	})
}

func TestShutWaitsForTheLastToLeave(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.arrive(t.Context())
		r.arrive(t.Context())
		time.AfterFunc(patience/4, r.leave)
		time.AfterFunc(patience/2, r.leave)
		start := time.Now()
		if shut := r.Shut(t.Context(), patience); !shut || time.Since(start) != patience/2 {
			t.Errorf("Shut = %v after %v", shut, time.Since(start))
		}
	})
}

func TestThoseThatWaitGetInBeforeTheNextShut(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.Shut(t.Context(), 0)
		r.arrive(t.Context())
		r.arrive(t.Context())
		r.expect(0, gpu.Traffic{Waiting: true})
		if r.arrived.Load() != 2 || !r.shownWaiting.Load() {
			t.Errorf("the keeper heard of %d, and saw them wait: %v", r.arrived.Load(), r.shownWaiting.Load())
		}
		r.Open()
		if r.Shut(t.Context(), 0) {
			t.Error("Shut overtook them")
		}
		r.expect(2, gpu.Traffic{Inside: true})
	})
}

func TestANestedEnterEndsWithTheDeadline(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.Enter(t.Context())
		go func() {
			if r.Shut(t.Context(), patience) {
				t.Error("shut with a call inside")
			}
			r.Open()
		}()
		synctest.Wait()
		start := time.Now()
		r.Enter(t.Context())
		if waited := time.Since(start); waited != patience {
			t.Errorf("waited %v", waited)
		}
		r.leave()
		r.leave()
		r.expect(0, gpu.Traffic{Passed: 2})
	})
}

func TestAShutThatIsGivenUpStaysShut(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.Enter(t.Context())
		ctx, cancel := context.WithTimeout(t.Context(), patience/2)
		defer cancel()
		start := time.Now()
		if shut := r.Shut(ctx, patience); shut || time.Since(start) != patience/2 {
			t.Errorf("Shut = %v after %v", shut, time.Since(start))
		}
		r.leave()
		r.arrive(t.Context())
		r.expect(0, gpu.Traffic{Passed: 1, Waiting: true})
		if !r.Shut(t.Context(), 0) {
			t.Error("a second Shut failed with nothing inside")
		}
		r.Open()
		r.Open()
		r.expect(1, gpu.Traffic{Passed: 1, Inside: true})
	})
}

func TestAnInterruptedCallGoesOnWaiting(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.Shut(t.Context(), 0)
		ctx, cancel := context.WithCancel(t.Context())
		r.arrive(ctx)
		cancel()
		r.expect(0, gpu.Traffic{Waiting: true})
		if r.interrupted.Load() != 1 {
			t.Errorf("the keeper heard of %d interrupts", r.interrupted.Load())
		}
		r.Open()
		r.expect(1, gpu.Traffic{Inside: true})
	})
}

// The race detector fails this too, if a call is ever inside a gate that has shut.
func TestNothingIsInsideOnceShut(t *testing.T) {
	const workers, calls = 4, 2000
	r := &rig{t: t}
	r.Attach(r)
	mapped := true
	var working sync.WaitGroup
	for range workers {
		working.Go(func() {
			for range calls {
				r.Enter(t.Context())
				runtime.Gosched()
				if !mapped {
					t.Error("work met an unmapped page")
				}
				r.leave()
			}
		})
	}
	for r.Traffic().Passed < workers*calls {
		if r.Shut(t.Context(), time.Hour) {
			mapped = false
			runtime.Gosched()
			mapped = true
		}
		r.Open()
	}
	working.Wait()
}

func BenchmarkOpenGate(b *testing.B) {
	var g Gate
	for b.Loop() {
		g.Enter(b.Context())
		if err := g.Leave(); err != nil {
			b.Fatal(err)
		}
	}
}
