package cuda

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

const (
	// mostIdleEvents bounds what a burst of frees leaves behind. It is arbitrary.
	mostIdleEvents = 1024
	// A wait that can be cancelled has to poll. It spins through the copy of a
	// few pages, since a sleep may take a millisecond however short it is asked to be.
	spinFor   = 2 * time.Millisecond
	pollEvery = 500 * time.Microsecond
)

// An event is one recording of a CUevent. The engine knows it by a serial
// number, so that a stale one is an error and never a later recording.
type event struct {
	handle   cudriver.Event
	endsCopy bool
	holders  int // the engine until ReleaseEvent, and each call in progress; guarded by device.mu
}

func (d *device) record(stream cudriver.Stream, endsCopy bool) (engine.Event, error) {
	if err := d.checkHandles(); err != nil {
		return 0, err
	}
	handle, err := d.takeHandle()
	if err != nil {
		return 0, err
	}
	err = d.context.RecordEvent(handle, stream)

	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.idleEvents = append(d.idleEvents, handle)
		return 0, err
	}
	d.lastEvent++
	d.events[d.lastEvent] = &event{handle: handle, endsCopy: endsCopy, holders: 1}
	return d.lastEvent, nil
}

func (d *device) takeHandle() (cudriver.Event, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	last := len(d.idleEvents) - 1
	if last < 0 {
		return d.context.CreateEvent()
	}
	handle := d.idleEvents[last]
	d.idleEvents = d.idleEvents[:last]
	return handle, nil
}

// withEvent keeps an event's handle from being recorded again during a call.
func (d *device) withEvent(id engine.Event, call func(*event) error) error {
	if err := d.checkHandles(); err != nil {
		return err
	}
	d.mu.Lock()
	e := d.events[id]
	if e == nil {
		d.mu.Unlock()
		return fmt.Errorf("event %d is unknown or released", id)
	}
	e.holders++
	d.mu.Unlock()

	err := call(e)

	d.mu.Lock()
	defer d.mu.Unlock()
	d.letGo(e)
	return err
}

// letGo is called with mu held.
func (d *device) letGo(e *event) {
	if e.holders--; e.holders > 0 {
		return
	}
	if len(d.idleEvents) < mostIdleEvents || d.checkHandles() != nil || d.context.DestroyEvent(e.handle) != nil {
		d.idleEvents = append(d.idleEvents, e.handle)
	}
}

func (d *device) ReleaseEvent(id engine.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e := d.events[id]; e != nil {
		delete(d.events, id)
		d.letGo(e)
	}
}

func (d *device) EventDone(id engine.Event) (done bool, err error) {
	err = d.timed(func() error {
		return d.withEvent(id, func(e *event) (err error) {
			done, err = d.context.EventDone(e.handle)
			return err
		})
	})
	return done, err
}

func (d *device) WaitEvent(ctx context.Context, id engine.Event) error {
	return d.whileOpen(func() error {
		return d.withEvent(id, func(e *event) error {
			if e.endsCopy {
				defer d.driver.countSince(time.Now())
			}
			if ctx.Done() == nil {
				return d.context.WaitEvent(e.handle)
			}
			return d.poll(ctx, e.handle)
		})
	})
}

func (d *device) poll(ctx context.Context, handle cudriver.Event) error {
	for start := time.Now(); ; {
		if done, err := d.context.EventDone(handle); done || err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if time.Since(start) < spinFor {
			runtime.Gosched()
		} else {
			time.Sleep(pollEvery)
		}
	}
}
