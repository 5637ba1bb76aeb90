package engine

import (
	"context"

	"github.com/gpupolicy/gpupolicy/internal/plumbing"
	"github.com/gpupolicy/gpupolicy/internal/wire"
)

// controls implements plumbing.Controls, which has the comments.
type controls struct{ *Engine }

func init() {
	plumbing.Of = func(engine any) plumbing.Controls { return controls{engine.(*Engine)} }
}

func (e controls) Owns(address uint64) (owned bool) {
	e.peek(AllDevices, func(p *pool) bool {
		owned = p.regionAt(Ptr(address)) != nil
		return owned
	})
	return owned
}

func (e controls) StopTicks() {
	e.stopBackground()
	e.timers.Lock() // waits for those that are under way
	defer e.timers.Unlock()
}

func (e controls) Charge(ctx context.Context, device int, size uint64) error {
	p, err := e.poolOf(device)
	if err != nil || size == 0 {
		return err
	}
	if err := e.lockOpen(p); err != nil {
		return err
	}
	defer p.unlock()
	p.catchUp()
	books, limit := &p.books[OnDevice], p.limitBytes()
	lacks := shortfall{cause: wire.CauseCard, bytes: above(size, p.info.Total)}
	if lacks.bytes == 0 && limit != 0 {
		lacks = shortfall{cause: wire.CauseLimit, bytes: above(books.inUse()+p.charged+size, limit)}
	}
	if lacks.bytes > 0 {
		return p.outOfMemory(&request{Request: Request{Size: size, Device: device}}, &lacks)
	}
	p.charged += size
	p.shed()
	if limit != 0 {
		if err := p.drain(ctx, OnDevice, above(books.held+p.charged, limit)); err != nil {
			p.charged -= min(size, p.charged)
			return p.named(err)
		}
	}
	p.record(plumbing.Step{Kind: plumbing.StepCharged, Size: p.charged})
	return nil
}

func (e controls) Discharge(device int, size uint64) {
	// A pool that is closed, or was never opened, has nothing charged.
	_ = e.eachOpen(max(device, 0), func(p *pool) error {
		p.charged -= min(size, p.charged)
		p.record(plumbing.Step{Kind: plumbing.StepCharged, Size: p.charged})
		p.wakeSleepers()
		return nil
	})
}

func (e controls) RecordWith(start func(plumbing.Card) plumbing.Recorder) { e.startRecording = start }

func (p *pool) record(step plumbing.Step) {
	if p.recorder != nil {
		p.step = step
		p.recorder.Record(&p.step)
	}
}
