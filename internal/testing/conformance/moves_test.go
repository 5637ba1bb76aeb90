package conformance

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

// oddSize keeps the hundreds of moves below cheap, and leaves a tail to check. An
// evictable block has a small page to itself, however small it is.
const oddSize = 20*units.KiB + 3

// A move is one way for live data to change sides. prepare fills a pool to its
// limit of three small pages, and returns the call that then has to move something.
type move struct {
	name      string
	exclusive bool
	prepare   func(*pool) func() error
}

// crowd leaves an ordinary block and two evictable ones on the device.
func crowd(p *pool) *block {
	p.written(oddSize, false)
	oldest := p.written(oddSize, true)
	p.written(oddSize, true)
	return oldest
}

// fillUp leaves no room for another MiB, with a written block on each page.
func fillUp(p *pool) {
	for _, fillers := range []int{2, 2, 1} {
		p.written(oddSize, false)
		for range fillers {
			get(p.request(engine.Request{Size: units.MiB}))(p.t)
		}
	}
}

func allocate(p *pool, evictable bool) func() error {
	stream := p.newStream()
	return func() error {
		_, err := p.request(engine.Request{Size: units.MiB, Stream: stream, Evictable: evictable})
		return err
	}
}

var moves = []move{
	{"eviction", false, func(p *pool) func() error {
		crowd(p)
		return allocate(p, true)
	}},
	{"a new block on the host", false, func(p *pool) func() error {
		fillUp(p)
		return allocate(p, false)
	}},
	{"a pin that displaces another", false, func(p *pool) func() error {
		evicted := crowd(p)
		p.written(oddSize, true)
		return func() error { return p.pin(evicted) }
	}},
	{"a tick that brings data back", false, func(p *pool) func() error {
		crowd(p)
		p.written(oddSize, true)
		must(p.t, p.SetLimit(0, engine.Limit{}))
		return func() error {
			p.clock.Advance(2 * time.Second)
			return nil
		}
	}},
	{"exclusive mode", true, func(p *pool) func() error {
		fillUp(p)
		alloc := allocate(p, false)
		return func() error { return p.moving(alloc) }
	}},
	{"pause", false, func(p *pool) func() error {
		crowd(p)
		return func() error { return p.moving(func() error { return p.Pause(p.t.Context()) }) }
	}},
	{"resume", false, func(p *pool) func() error {
		crowd(p)
		must(p.t, p.moving(func() error { return p.Pause(p.t.Context()) }))
		return func() error { return p.moving(func() error { return p.Resume(p.t.Context()) }) }
	}},
}

// sabotageEachStep repeats a move, for n from 1, until sabotage finds no n-th step to fail.
func sabotageEachStep(t *testing.T, m move, stride int, sabotage func(p *pool, n int, call func() error) (struck bool)) {
	t.Helper()
	for n, struck := 1, true; struck; n += stride {
		struck = false
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			p := newPool(t, 3*small, m.exclusive)
			call := m.prepare(p)
			before := p.Stats()[0]
			var err error
			struck = sabotage(p, n, func() error { err = call(); return err })
			p.readBack()
			after := p.Stats()[0]
			if p.fake != nil {
				equal(t, "held", after.Held, p.fake.InUse().DeviceBytes)
			}
			if !struck {
				must(t, err)
				equal(t, "anything moved", after.Host != before.Host || after.Evicted != before.Evicted, true)
			}
			// Whatever the failure left behind must be safe to use again. It may have
			// cost room: a page whose copy could not be waited for is set aside.
			must(t, p.moving(func() error { return p.Pause(t.Context()) }))
			var partly *engine.ResumeError
			if err := p.moving(func() error { return p.Resume(t.Context()) }); !struck || !errors.As(err, &partly) {
				must(t, err)
			}
			p.readBack()
		})
		struck = struck && !t.Failed()
	}
}

func TestADriverCallFailingAtAnyStepOfAMoveLosesNothing(t *testing.T) {
	fakecuda.Use(t)
	stride := 1
	if testing.Short() {
		stride = 7
	}
	for _, m := range moves {
		t.Run(m.name+" once", func(t *testing.T) {
			sabotageEachStep(t, m, stride, func(p *pool, n int, call func() error) bool {
				p.fake.Fail(fakecuda.Any, n, 1, fakecuda.Unknown)
				_ = call()
				return p.fake.Heal() > 0
			})
		})
		// While the driver does nothing at all, a page that has left its address cannot come
		// back. The engine's timer brings it back once the driver works again.
		t.Run(m.name+" and all after it", func(t *testing.T) {
			sabotageEachStep(t, m, stride, func(p *pool, n int, call func() error) bool {
				p.fake.Fail(fakecuda.Any, n, fakecuda.Forever, fakecuda.OutOfMemory)
				_ = call()
				struck := p.fake.Heal() > 0
				p.clock.Advance(time.Second)
				return struck
			})
		})
	}
}

func TestAPolicyFaultAtAnyStepOfAMoveLosesNothing(t *testing.T) {
	useDriver(t)
	faults := 0
	for _, m := range moves {
		t.Run(m.name, func(t *testing.T) {
			sabotageEachStep(t, m, 1, func(p *pool, n int, call func() error) bool {
				p.saboteur.countdown.Store(int64(n))
				if err := call(); !errors.Is(err, engine.ErrOutOfMemory) {
					must(p.t, err)
				}
				struck := p.saboteur.countdown.Swap(0) <= 0
				equal(p.t, "a fault was counted", p.Stats()[0].PolicyFaults == 1, struck)
				if struck {
					faults++
				}
				return struck
			})
		})
	}
	if faults < len(moves) {
		t.Errorf("only %d hook calls were made to fault", faults)
	}
}
