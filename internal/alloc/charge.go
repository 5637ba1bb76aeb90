package alloc

import (
	"context"
	"errors"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// This file is about memory that the program gets from the driver itself.

// Charge counts size bytes against a device's limit. Where they do not fit, the policy's
// oom_retry is asked as for a block, though only the pool's own data can go to the host.
func (e *Engine) Charge(ctx context.Context, device int, size uint64) error {
	p, err := e.poolOf(device)
	if err != nil || size == 0 {
		return err
	}
	if err := e.lockOpen(p); err != nil {
		return err
	}
	defer p.unlock()
	r := &request{Request: Request{Size: size, Device: device}, external: true}
	var lacks *shortfall
	if err := p.awaitRoomUnderLimit(ctx, r); errors.As(err, &lacks) {
		return p.outOfMemory(r, lacks)
	} else if err != nil {
		return p.named(err)
	}
	done, err := p.awaitGrantOf(ctx, size)
	if done(); err != nil {
		return p.named(err)
	}
	p.budget.charged += size
	p.shed()
	if limit := p.budget.limitBytes(); limit != 0 {
		if err := p.drain(ctx, OnDevice, above(p.pages.counts[OnDevice].held+p.budget.charged, limit)); err != nil {
			p.budget.charged -= min(size, p.budget.charged)
			return p.named(err)
		}
	}
	p.record(Step{Kind: StepCharged, Size: p.budget.charged})
	return nil
}

// awaitRoomUnderLimit returns once all but the cache leaves room for a charge.
func (p *pool) awaitRoomUnderLimit(ctx context.Context, r *request) error {
	if r.Size > p.info.Total {
		return &shortfall{cause: wire.CauseCard, bytes: r.Size - p.info.Total}
	}
	for {
		p.catchUp()
		counts, limit := &p.pages.counts[OnDevice], p.budget.limitBytes()
		short := above(counts.inUse()+counts.promised+p.budget.charged+r.Size, limit)
		if limit == 0 || short == 0 {
			return nil
		}
		lacks := &shortfall{cause: wire.CauseLimit, bytes: short}
		if r.Size > limit {
			return lacks
		}
		if err := p.recoverExternal(ctx, r, lacks); err != nil {
			return err
		}
	}
}

// recoverExternal is recover for a request that has no place among the pool's addresses.
func (p *pool) recoverExternal(ctx context.Context, r *request, lacks *shortfall) error {
	if err := p.bind(&Request{Size: largePage}, &r.binding); err != nil {
		return err
	}
	r.missing, r.movable = r.Size, p.pages.counts[OnDevice].cached
	return p.recover(ctx, r, lacks)
}

// Discharge takes back a Charge.
func (e *Engine) Discharge(device int, size uint64) {
	// A pool that is closed, or was never opened, has nothing charged.
	_ = e.eachOpen(max(device, 0), func(p *pool) error {
		p.budget.charged -= min(size, p.budget.charged)
		p.record(Step{Kind: StepCharged, Size: p.budget.charged})
		p.wakeSleepers()
		return nil
	})
}

// A RoomSearch makes room on the card for a driver call that was refused for lack of memory.
type RoomSearch struct {
	engine  *Engine
	request request
	asked   bool // the arbiter has been
}

// SearchRoom changes nothing until Next is called.
func (e *Engine) SearchRoom(device int, size uint64) *RoomSearch {
	return &RoomSearch{engine: e, request: request{Request: Request{Size: size, Device: device}, external: true}}
}

// Next takes the step that the policy's oom_retry names, and reports whether the call is worth another try.
func (s *RoomSearch) Next(ctx context.Context) (again bool) {
	r := &s.request
	// Whatever fails here, the caller has the driver's own refusal to pass on.
	_ = s.engine.eachOpen(max(r.Device, 0), func(p *pool) error {
		if r.Size > p.info.Total {
			return nil
		}
		if p.share.joined && !s.asked {
			s.asked = true
			err := p.awaitDriverRoom(ctx, r.Size, time.Second)
			again = err == nil
			return err
		}
		p.catchUp()
		free := p.budget.cardFree()
		if r.useCache && free >= r.Size+largePage {
			return nil // the driver has a reason of its own, such as the size of one of its pools
		}
		lacks := &shortfall{cause: wire.CauseCard, bytes: max(above(r.Size, free), smallPage)}
		err := p.recoverExternal(ctx, r, lacks)
		if err == nil && r.useCache {
			// The driver can use the cache only once it has it back.
			p.record(Step{Kind: StepTrim})
			p.trim()
			err = p.drain(ctx, OnDevice, everything)
		}
		again = err == nil
		return err
	})
	return again
}
