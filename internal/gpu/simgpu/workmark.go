package simgpu

import (
	"context"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// A workMark is a mark on every stream of a card and of its peers.
type workMark struct {
	device *device
	marks  map[*GPU][]mark // nil once closed; guarded by mu
	doneAt time.Duration
}

func (d *device) MarkWork() (gpu.WorkMark, error) {
	w := &workMark{device: d, marks: map[*GPU][]mark{}}
	err := d.call(MarkWork, func() error {
		for _, g := range append([]*GPU{d.GPU}, d.peers...) {
			if err := g.breakCapture(MarkWork); err != nil {
				return err
			}
			g.program.catchUp()
			for _, s := range g.all {
				w.marks[g] = append(w.marks[g], s.mark())
				w.doneAt = max(w.doneAt, s.idleAt)
			}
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
			for g, marks := range w.marks {
				for _, m := range marks {
					g.see(m)
				}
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
