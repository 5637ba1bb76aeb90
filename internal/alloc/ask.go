package alloc

import (
	"context"
	"errors"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// This file has the calls that wait for a grant.

const (
	// firstContextGuess is above the 526 to 651 MiB of an H100 or H200. Each refusal by the driver doubles it.
	firstContextGuess = 768 * units.MiB
	contextTries      = 4
	// cardLag is how long memory that was granted may take to appear: the driver frees a dead member's slowly.
	cardLag = 2 * time.Second
)

// ask makes the next Demand one that needs an answer, and returns its number. The program counts as at work.
func (p *pool) ask() uint64 {
	p.share.asked++
	p.endIdleness()
	return p.share.asked
}

func (p *pool) endIdleness() {
	p.idleness.idle = false
	dropMark(&p.idleness.mark) // so that the time before now does not count as idle
}

// A plea is one request's dealing with the arbiter.
type plea struct {
	ask       uint64 // zero until it is made
	bytes     uint64
	need      uint64 // the pool's, when it last asked
	waits     bool
	since     time.Duration
	grantedAt time.Duration // when its order was found complete, or zero
}

// awaitGrant takes a request that is short one step further, unless its own policy must now help it.
func (p *pool) awaitGrant(ctx context.Context, r *request, lacks *shortfall) (startOver bool, err error) {
	m, q := &p.share, &r.plea
	concernsArbiter := lacks.cause == wire.CauseCard || lacks.cause == wire.CauseHost || (lacks.cause == wire.CauseLimit && p.budget.grantBinds())
	if !m.joined || r.external || !concernsArbiter {
		p.stopWaiting(q)
		return false, nil
	}
	if q.ask == 0 {
		class := r.arena.class
		bytes := class.times(class.pages(r.size) + 1) // a block may straddle one page more
		if p.ownCacheWouldDo(r, lacks, bytes) {
			return false, nil
		}
		*q = plea{ask: p.ask(), bytes: bytes, waits: true, since: p.now}
		m.wanted, m.waiters = m.wanted+bytes, m.waiters+1
		q.need = p.demand().Need
	} else if need := p.demand().Need; need > q.need && m.answered(q.ask) {
		q.ask, q.need = p.ask(), need // other threads may have taken what was granted
	}
	pause := time.Second
	switch {
	case p.now-q.since >= maxPatience:
		p.stopWaiting(q)
		return false, nil
	case !m.answered(q.ask) || m.order.Wait || !m.complete():
		q.grantedAt = 0
		if !q.waits { // it had its answer, and has lost its turn since
			q.waits, m.waiters = true, m.waiters+1
		}
	case lacks.cause == wire.CauseCard && (q.grantedAt == 0 || p.now-q.grantedAt < cardLag):
		if pause = choreDelay; q.grantedAt == 0 {
			q.grantedAt = max(p.now, 1)
		}
		p.tellChanges()
	default:
		p.stopWaiting(q)
		return false, nil
	}
	return true, p.sleep(ctx, pause)
}

// ownCacheWouldDo reports whether the grant has room for the request once the policy has used the cache.
func (p *pool) ownCacheWouldDo(r *request, lacks *shortfall, bytes uint64) bool {
	most, _ := p.budget.allowance()
	counts := &p.pages.counts[OnDevice]
	untried := (!r.useCache && counts.cachedBytes() > 0) || (!r.mayWait && counts.draining > 0)
	return lacks.where == OnDevice && untried && counts.inUse()+bytes <= most
}

func (p *pool) stopWaiting(q *plea) {
	if q.waits {
		q.waits = false
		p.share.waiters--
	}
}

// endPlea is for a request that has been served or refused.
func (p *pool) endPlea(q *plea) {
	if p.stopWaiting(q); q.ask != 0 {
		p.share.wanted -= q.bytes
		p.endIdleness()
	}
}

// awaitNeed returns once the pool has been granted all that it now needs, or all that it will get.
func (p *pool) awaitNeed(ctx context.Context) error {
	m, ask := &p.share, p.ask()
	defer p.endIdleness()
	return p.awaitOrders(ctx, func() bool {
		need := p.demand().Need
		return m.answered(ask) && (need == 0 || m.order.Refusal != "" || (!m.order.Wait && (m.complete() || m.order.Bytes >= need)))
	})
}

// awaitWaking is wakeUp for a caller that is not at the gate. A member waits for its turn.
func (p *pool) awaitWaking() error {
	if p.share.joined && p.latch.asleep {
		p.ask()
		if err := p.awaitOrders(context.Background(), func() bool { return !p.latch.asleep }); err != nil {
			return err
		}
	}
	p.wakeUp()
	return nil
}

// awaitGrantOf is for memory that no request stands for. The pool asks for it until done is called.
func (p *pool) awaitGrantOf(ctx context.Context, bytes uint64) (done func(), err error) {
	m := &p.share
	if !m.joined || p.pages.counts[OnDevice].inUse()+p.budget.charged+bytes <= m.order.Bytes {
		return func() {}, nil
	}
	m.wanted += bytes
	return func() { m.wanted -= bytes }, p.awaitNeed(ctx)
}

// recall is awaitGrantOf for a call that brings data back from the host, and needs new pages for bytes more.
func (p *pool) recall(ctx context.Context, bytes uint64) (done func(), err error) {
	m := &p.share
	if !m.joined || p.pages.counts[OnDevice].inUse()+p.budget.charged+p.liveOnHost()+bytes <= m.order.Bytes {
		return func() {}, nil
	}
	m.recalls, m.wanted = m.recalls+1, m.wanted+bytes
	return func() { m.recalls, m.wanted = m.recalls-1, m.wanted-bytes }, p.awaitNeed(ctx)
}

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
