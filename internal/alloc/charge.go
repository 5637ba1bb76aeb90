package alloc

import (
	"context"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

func (e *Engine) Owns(address uint64) (owned bool) {
	e.peek(AllDevices, func(p *pool) bool {
		owned = p.ranges.regionAt(Ptr(address)) != nil
		return owned
	})
	return owned
}

func (e *Engine) Charge(ctx context.Context, device int, size uint64) error {
	p, err := e.poolOf(device)
	if err != nil || size == 0 {
		return err
	}
	if err := e.lockOpen(p); err != nil {
		return err
	}
	defer p.unlock()
	p.catchUp()
	counts, limit := &p.pages.counts[OnDevice], p.budget.limitBytes()
	lacks := shortfall{cause: wire.CauseCard, bytes: above(size, p.info.Total)}
	if lacks.bytes == 0 && limit != 0 {
		lacks = shortfall{cause: wire.CauseLimit, bytes: above(counts.inUse()+p.budget.charged+size, limit)}
	}
	if lacks.bytes > 0 {
		return p.outOfMemory(&request{Request: Request{Size: size, Device: device}}, &lacks)
	}
	p.budget.charged += size
	p.shed()
	if limit != 0 {
		if err := p.drain(ctx, OnDevice, above(counts.held+p.budget.charged, limit)); err != nil {
			p.budget.charged -= min(size, p.budget.charged)
			return p.named(err)
		}
	}
	p.record(Step{Kind: StepCharged, Size: p.budget.charged})
	return nil
}

func (e *Engine) Discharge(device int, size uint64) {
	// A pool that is closed, or was never opened, has nothing charged.
	_ = e.eachOpen(max(device, 0), func(p *pool) error {
		p.budget.charged -= min(size, p.budget.charged)
		p.record(Step{Kind: StepCharged, Size: p.budget.charged})
		p.wakeSleepers()
		return nil
	})
}
