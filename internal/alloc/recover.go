package alloc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/leak"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// The bounds on one request, whatever the policy says. All are arbitrary, and far above real needs.
const (
	maxAttempts   = 32 // between two sleeps
	maxPatience   = 5 * time.Minute
	shortestSleep = 10 * time.Millisecond
	// maxStartsOver is how often a request waits on the CPU for the memory that it
	// has chosen, before it makes do with what needs no wait.
	maxStartsOver = 8
	maxReclaims   = 3
)

// A request is an allocation on the slow path.
type request struct {
	Request
	binding
	missing, movable uint64 // at the best spot of the last attempt
	ahead            uint64 // what grow wants cached beyond the need
	external         bool   // for memory that the program gets from the driver itself
	startsOver       int
	intoMargin       bool
	waitedToTrade    bool
	cutToBlock       bool  // whole pages were tried, and did not fit
	noted            *note // of the grow that served it

	reclaims     int // of host cache, from the other pools
	refusals     uint32
	firstRefused time.Duration
	tried        []wire.Action // each once, for the report
	plea         plea
	recovery
}

// mostPages is what the block may need in new pages, since it may straddle one more than its size says.
func (r *request) mostPages() uint64 { return r.arena.least.roundUp(r.size) + r.arena.least.bytes() }

// recovery is what oom_retry has allowed, and what the request has learnt, since it last slept.
type recovery struct {
	attempts                                int
	useCache, mayWait, useHost, evictedNone bool
	largePages                              bool // see wire.Recovery
	// What the pool held, by Location: before the request traded any page, and when the driver last refused one.
	heldBefore, heldAtRefusal [2]uint64
}

func (e *Engine) allocSlowly(ctx context.Context, p *pool, asked Request, sample *leak.Sample) (Block, error) {
	if err := e.lockOpen(p); errors.Is(err, ErrDriverFull) {
		return Block{}, noRoomForContext(&asked, err)
	} else if err != nil {
		return Block{}, err
	}
	defer p.unlock()
	r := &request{Request: asked, binding: binding{sample: sample}}
	defer p.endPlea(&r.plea)
	block, err := p.serve(ctx, r)
	if p.closed {
		return Block{}, ErrClosed
	}
	p.fillFloor() // after a trade of page sizes, or where the card was too full before
	var lacks *shortfall
	if errors.As(err, &lacks) {
		step := Step{Kind: StepRefused, Size: r.Size, Stream: r.lane.number, Evictable: r.Evictable, Graph: uint64(r.Graph)}
		step.Client, step.Tag, step.Stack = r.account.client, r.account.tag, r.stack()
		refusal := p.outOfMemory(r, lacks)
		p.record(step)
		return Block{}, refusal
	}
	if err == nil && r.ahead > 0 {
		shared := r.arena
		if shared.graph != nil {
			shared = p.ranges.homeOf(r.size)
		}
		p.stock(shared, shared.most, r.ahead)
	}
	p.advisor.conclude(r.noted, "")
	return block, p.named(err)
}

func (p *pool) serve(ctx context.Context, r *request) (Block, error) {
	for {
		if err := p.prepare(ctx, r); err != nil {
			return Block{}, err
		}
		var s *span
		var err error
		if p.keepsOffTheCard(r) {
			s, err = p.backOnHost(ctx, r)
		} else if s = p.takeCached(&r.Request, &r.binding); s == nil {
			p.budget.marginLifted = r.intoMargin
			s, err = p.attempt(ctx, r)
			p.budget.marginLifted = false
		}
		var lacks *shortfall
		switch {
		case err == nil:
			return p.commit(s, &r.Request, &r.binding), nil
		case errors.Is(err, errStartOver):
			r.startsOver++
		case errors.As(err, &lacks):
			if err := p.recover(ctx, r, lacks); err != nil && p.advisor.fault == nil {
				return Block{}, err
			}
		default:
			return Block{}, err
		}
	}
}

// prepare does what is due before an attempt, and binds the request afresh.
func (p *pool) prepare(ctx context.Context, r *request) error {
	if p.closed {
		return ErrClosed
	}
	if err := p.mover.remap(); err != nil {
		return err
	}
	p.catchUp()
	if err := p.restoreIfDue(ctx, r); err != nil {
		return err
	}
	if fault := p.advisor.fault; fault != nil {
		p.advisor.fault = nil
		return fault
	}
	// An absurd size is bound as a small one, so that its rounding cannot overflow.
	bounded := r.Request
	absurd := r.Size > p.info.Total+p.hostTotal
	if absurd {
		bounded.Size = 1
	}
	if err := p.bind(&bounded, &r.binding); err != nil {
		return err
	}
	if r.ahead = 0; absurd {
		return &shortfall{cause: wire.CauseCard, bytes: r.Size - p.obtainable(OnDevice)}
	}
	return nil
}

// recover takes one step after a refusal. It returns nil if the request should start over.
func (p *pool) recover(ctx context.Context, r *request, lacks *shortfall) error {
	p.ranges.tidy()
	if known := &r.heldAtRefusal[lacks.where]; lacks.held > 0 {
		news := *known == 0
		if *known = lacks.held; news && r.useCache && p.pages.counts[lacks.where].cached > 0 {
			return nil // it counted on room that is not there, so it has traded too little
		}
	}
	if p.mover.busy() && lacks.cause != wire.CauseRule && lacks.cause != wire.CauseRefused {
		return p.awaitMoverOrInterrupt(ctx) // a move holds memory on both sides until it ends
	}
	if ran, err := p.runDeferred(); ran || err != nil {
		return err
	}
	if startOver, err := p.awaitGrant(ctx, r, lacks); startOver {
		return err
	}
	if r.refusals == 0 {
		r.firstRefused = p.now
		p.dropShadows() // the request may need their host pages, and its work would void them
	}
	if r.attempts++; r.attempts > maxAttempts || p.now-r.firstRefused >= maxPatience {
		return lacks
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("gave up waiting for memory: %w", err)
	}
	if r.mayWait && r.attempts <= maxAttempts/2 {
		if waited, err := p.waitForWork(ctx, lacks); waited || err != nil {
			return err
		}
	}
	if need := p.hostNeed(lacks); r.reclaims < maxReclaims && p.pinnedElsewhere() > 0 && need > p.obtainable(OnHost) {
		// The policy should see the host room that other pools only keep as cache.
		r.reclaims++
		return p.reclaimHost(need)
	}
	if r.refusals++; r.refusals == 1 {
		p.pages.turnover.Retried++
	}
	step, noted := p.advisor.askRecovery(r, func() wire.Shortage { return p.shortage(r, lacks) })
	err := p.takeStep(ctx, r, lacks, step)
	if step.Action != wire.Fail && !slices.Contains(r.tried, step.Action) {
		r.tried = append(r.tried, step.Action)
	}
	p.advisor.conclude(noted, recoveryOutcome(step.Action, err))
	return err
}

func (p *pool) takeStep(ctx context.Context, r *request, lacks *shortfall, step wire.Recovery) error {
	lastStep := step.Action == wire.Fail || step.Action == wire.Sleep
	if lastStep && p.budget.margin > 0 && !r.intoMargin && !r.external && (lacks.cause == wire.CauseCard || lacks.cause == wire.CauseHost) {
		r.intoMargin = true
		return nil
	}
	r.largePages = step.LargePages
	switch step.Action {
	case wire.Fail:
		return lacks
	case wire.Retry:
	case wire.UseCache:
		r.useCache = true
	case wire.WaitForWork:
		r.useCache, r.mayWait = true, true
		_, err := p.waitForWork(ctx, lacks)
		return err
	case wire.UseHost:
		r.useCache, r.mayWait, r.useHost = true, true, true
	case wire.Evict:
		r.useCache, r.mayWait = true, true
		if r.evictedNone = r.external && lacks.bytes > p.evictableBytes()+r.movable; r.evictedNone {
			return nil // the rest of it cannot go to the host, so nothing would be gained
		}
		moved, err := p.evict(ctx, eviction{size: min(max(lacks.bytes, step.Bytes), everything), anyBlock: true, largePages: step.LargePages})
		if r.evictedNone = moved == 0; moved > 0 {
			r.attempts-- // there is only so much to move
			p.restoreBelow = step.RestoreBelow
		}
		return err
	case wire.Sleep:
		r.recovery, r.intoMargin = recovery{}, false
		p.wanted += r.Size
		defer func() { p.wanted -= r.Size }()
		return p.sleep(ctx, min(max(step.Duration, shortestSleep), maxPatience-(p.now-r.firstRefused)))
	}
	return nil
}

// waitForWork waits for the queued work that stands between a request and its memory, if there is any.
func (p *pool) waitForWork(ctx context.Context, lacks *shortfall) (waited bool, err error) {
	if lacks.cause == wire.CauseRule || lacks.cause == wire.CauseRefused {
		return false, nil
	}
	if before := p.pages.counts[lacks.where].draining; before > 0 {
		err := p.drain(ctx, lacks.where, lacks.bytes)
		return p.pages.counts[lacks.where].draining != before, err
	}
	if p.fences.pollLanes(); p.fences.eventless() {
		return p.synchronize()
	}
	return false, nil
}

func (p *pool) sleep(ctx context.Context, d time.Duration) error {
	if p.wake == nil {
		p.wake = make(chan struct{})
	}
	wake := p.wake
	err := p.unlocked(func() error {
		if err := p.engine.sleep(ctx, d, wake); err != nil {
			return fmt.Errorf("gave up waiting for memory: %w", err)
		}
		return nil
	})
	return p.excuseIfInterrupted(err)
}
