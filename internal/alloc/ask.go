package alloc

import (
	"context"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// This file has the calls that wait for a grant.

// cardLag is how long memory that was granted may take to appear: the driver frees a dead member's slowly.
const cardLag = 2 * time.Second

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
		bytes := r.mostPages()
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
	untried := (!r.useCache && counts.cached > 0) || (!r.mayWait && counts.draining > 0)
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
