package simgpu

import (
	"context"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// A workMark ends a batch on every stream of a card and of its peers.
type workMark struct {
	device *device
	marks  map[*timeline]uint64 // nil once closed; guarded by mu
	doneAt time.Duration
}

func (d *device) MarkWork() (gpu.WorkMark, error) {
	w := &workMark{device: d, marks: map[*timeline]uint64{}}
	err := d.call(MarkWork, func() error {
		for _, g := range append([]*GPU{d.GPU}, d.peers...) {
			if err := g.breakCapture(MarkWork); err != nil {
				return err
			}
			g.program.catchUp()
			w.marks[&g.timeline], w.doneAt = g.timeline.cut(), max(w.doneAt, g.timeline.idleAt)
			d.driverTime += recordEventCost
		}
		d.used.Marks++
		return nil
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Wait lets time pass without firing timers, as the device's other waits do.
func (w *workMark) Wait(ctx context.Context, patience time.Duration) (done bool, err error) {
	d := w.device
	err = d.call(WaitWork, func() error {
		if w.marks == nil {
			return d.refuse("Wait for a mark that was closed")
		}
		d.driverTime += queryEventCost
		clock := d.driver.clock
		if ctx.Err() == nil {
			clock.skipTo(min(w.doneAt, later(clock.Elapsed(), patience)))
		}
		if done = w.doneAt <= clock.Elapsed(); done {
			for timeline, number := range w.marks {
				timeline.see(number)
			}
		}
		return nil
	})
	return done, err
}

func (w *workMark) Close() {
	d := w.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if w.marks == nil {
		d.violate("a mark was closed twice")
		return
	}
	w.marks = nil
	d.used.Marks--
}
