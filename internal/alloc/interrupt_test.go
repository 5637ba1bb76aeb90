package alloc_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

func TestOnlyAnInterruptEndsARequestsWaitForAMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var interrupted atomic.Bool
		s := &stopper{stopped: make(chan struct{}, 1), going: make(chan struct{})}
		r := newWiredRig(t, simgpu.New(smallCard...), alloc.Options{Policy: spilling()}, func(driver alloc.Driver) alloc.Driver {
			s.Driver = driver
			return s
		}, alloc.Wiring{Interrupted: interrupted.Load})
		defer close(s.going)
		r.alloc(alloc.Request{Size: 192 * MiB, Evictable: true})
		var first, second alloc.Block
		s.StopAt(simgpu.Copy, 1)
		evicting := start(r.allocating(128*MiB, &first))
		s.AwaitStop()

		waiting := start(r.allocating(128*MiB, &second))
		time.Sleep(time.Minute)
		equal(t, "it waits", waiting.waits(), true)
		interrupted.Store(true)
		if err := waiting.result(); !errors.Is(err, alloc.ErrInterrupted) {
			t.Errorf("got %v", err)
		}
		interrupted.Store(false)
		s.Go()
		r.must(evicting.result())
	})
}
