package alloc

import (
	"context"
	"errors"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// This file has a member's arbiter make room for the driver itself, above all for a context.

const (
	// firstContextGuess is above the 526 to 651 MiB of an H100 or H200. Each refusal by the driver doubles it.
	firstContextGuess = 768 * units.MiB
	contextTries      = 4
)

// awaitDriverRoom has size bytes of the card left free for the driver, for so long.
func (p *pool) awaitDriverRoom(ctx context.Context, size uint64, lasts time.Duration) error {
	m := &p.share
	m.roomLapses.cancel()
	m.driverRoom = max(m.driverRoom, size)
	err := p.awaitNeed(ctx)
	if p.budget.grant.forDriver = m.driverRoom; !p.closed {
		p.schedule(&m.roomLapses, lasts, p.endDriverRoom)
	}
	return err
}

func (p *pool) endDriverRoom() {
	p.share.roomLapses.cancel()
	p.readClock()
	p.share.driverRoom, p.share.roomEnded, p.budget.grant.forDriver = 0, p.now, 0
}

// AskContextRoom has a member's arbiter make room for a context, which the caller then makes. Try counts from 0.
// ContextTried must follow. In a process that is no member, both do nothing.
func (e *Engine) AskContextRoom(device, try int) error {
	if e.wiring.Arbiter == nil {
		return nil
	}
	return e.withPool(device, func(p *pool) error { return p.named(p.askContextRoom(firstContextGuess << min(try, contextTries))) })
}

// ContextTried ends AskContextRoom.
func (e *Engine) ContextTried(device int, made bool) {
	if e.wiring.Arbiter == nil {
		return
	}
	// A closed pool asks for nothing.
	_ = e.withPool(device, func(p *pool) error {
		p.share.hasContext = p.share.hasContext || made
		p.endDriverRoom()
		return nil
	})
}

func (p *pool) askContextRoom(size uint64) error {
	if p.device == nil {
		if err := p.lookAtCard(); err != nil {
			return err
		}
	}
	const slowestContext = 30 * time.Second
	var err error
	if size > firstContextGuess { // the driver has refused it once
		err = p.outwaitStuck(size)
	}
	if err == nil {
		err = p.awaitDriverRoom(context.Background(), size, slowestContext)
	}
	if refusal := p.share.order.Refusal; err == nil && refusal != "" && p.device == nil {
		err = invalid.Errorf("%s", units.Plain(refusal))
	}
	if err != nil {
		p.endDriverRoom()
	}
	return err
}

// outwaitStuck gives a member that cannot give way just now the time for another try. A context cannot go on from the host.
func (p *pool) outwaitStuck(size uint64) error {
	m := &p.share
	m.driverRoom = max(m.driverRoom, size)
	p.readClock()
	ask, end := p.ask(), p.now+maxShutRest
	return p.awaitOrders(context.Background(), func() bool {
		return m.answered(ask) && (m.order.Goal >= min(m.order.Reach, firstContextGuess) || p.now >= end)
	})
}

// lockOpenAsMember is lockOpen with room for the context first.
func (e *Engine) lockOpenAsMember(p *pool) (err error) {
	for try := range contextTries {
		err = p.locked(func(p *pool) error {
			if p.device != nil {
				return nil
			}
			return p.named(p.askContextRoom(bit(!p.share.hasContext) * firstContextGuess << try))
		})
		if err != nil {
			return err
		}
		if err = e.openAndLock(p); err == nil {
			// The arbiter now learns of the context's size and the policy's margin, which the first grant should allow for.
			p.endDriverRoom()
			ask := p.ask()
			if err = p.awaitOrders(context.Background(), func() bool { return p.share.answered(ask) }); err != nil {
				p.unlock()
			}
			return err
		}
		if e.ContextTried(p.ordinal, false); !errors.Is(err, ErrDriverFull) {
			break
		}
	}
	return err
}
