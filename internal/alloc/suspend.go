package alloc

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// This file takes memory from a program that has not offered it, and says why any stays.

// Suspend is a pause that the program has not asked for, of one tag or with "" of everything.
// After the second kind its work waits at the gate until Unsuspend. What cannot leave is a *LeftError.
func (e *Engine) Suspend(ctx context.Context, tag string) error {
	found, interrupts := false, e.gate.interrupts.Load()
	err := e.eachOpen(AllDevices, func(p *pool) error {
		if tag != "" && len(p.blocksTagged(tag)) == 0 {
			return nil
		}
		found = true
		return p.suspend(ctx, tag, func() bool { return e.gate.interrupts.Load() != interrupts })
	})
	if err == nil && tag != "" && !found {
		return invalid.Errorf("no live block has the tag %q", tag)
	}
	return err
}

// Unsuspend undoes Suspend, but no pause of the program's own.
// What finds no room is a *ResumeError, and the program goes on all the same.
func (e *Engine) Unsuspend(ctx context.Context, tag string) error {
	return e.eachOpen(AllDevices, func(p *pool) error { return p.unsuspend(ctx, tag) })
}

// keepsOffTheCard reports whether a new block should start on the host, since the operator has taken the card away.
// An allocation does not pass the gate, and making it wait would put it out of an interrupt's reach.
func (p *pool) keepsOffTheCard(r *request) bool {
	return p.latch.suspended && r.refusals == 0 && r.account.overspent(r.Size) == nil &&
		r.account.placement != wire.PlaceDevice && r.account.placement != wire.PlaceAsk &&
		p.obtainable(OnHost) >= r.mostPages()
}

func (p *pool) suspend(ctx context.Context, tag string, interrupted func() bool) error {
	if !p.hasHostPages() {
		return p.left(p.pages.counts[OnDevice].inUse(), errNoHostPages)
	}
	what := move{to: OnHost, forPause: true, release: true, unmapped: tag == "" && p.gated()}
	what.stop = func() bool { return ctx.Err() != nil || interrupted() }
	unhush, cause := p.hush(ctx)
	if cause != nil && !errors.Is(cause, errNoGate) {
		return p.leftBySuspend(ctx, tag, cause)
	}
	moves := func() error {
		p.record(Step{Kind: StepPause, Tag: tag})
		what.runs = p.ranges.runsWhere(at(OnDevice), func(s *span) bool { return !s.hasTag(tag) || (cause != nil && !s.movesUngated()) })
		p.park(tag, taken)
		p.latch.suspended = p.latch.suspended || what.unmapped
		_, err := p.carryOut(what)
		if tag == "" && !p.closed {
			if cause == nil {
				p.passFences() // of what other threads have freed meanwhile
			}
			p.releaseInTurns(OnDevice, p.floor())
			p.trim()
		}
		return err
	}
	var err error
	if cause == nil {
		err = p.whileStill(ctx, moves)
		if interrupted() {
			p.latch.suspended, cause = false, errors.New("the program was interrupted")
		}
		unhush()
	} else {
		err = p.whenEvictableIdle(ctx, moves)
	}
	if errors.Is(err, errCaptureGoingOn) {
		cause = err
	} else if err != nil {
		return p.named(err)
	}
	return p.leftBySuspend(ctx, tag, cause)
}

// whenEvictableIdle gives moves the turn, once the work on the unpinned evictable blocks has ended.
func (p *pool) whenEvictableIdle(ctx context.Context, moves func() error) error {
	var work fence
	p.ranges.blocks.each(func(s *span) {
		if s.region.arena.evictable && s.pins == 0 {
			work.join(s.fence)
		}
	})
	if err := p.await(ctx, work); err != nil {
		return err
	}
	if err := p.awaitMover(ctx); err != nil {
		return err
	}
	p.catchUp()
	ran, err := p.withTurn(moves)
	if !ran {
		return errCaptureGoingOn
	}
	return err
}

func (p *pool) leftBySuspend(ctx context.Context, tag string, cause error) error {
	if err := errors.Join(p.errIfClosed(), ctx.Err()); err != nil {
		return p.named(err)
	}
	if tag == "" {
		return p.left(p.pages.counts[OnDevice].inUse(), cause)
	}
	// A page that another tag shares is not this pause's to take.
	others := func(s *span) bool { return !s.hasTag(tag) }
	return p.left(totalSize(p.ranges.runsWhere(func(sl *slot) bool { return sl.where == OnDevice }, others)), cause)
}

func (p *pool) unsuspend(ctx context.Context, tag string) error {
	if tag == "" {
		defer p.letProgramGo()
	}
	if !p.mover.busy() && !p.latch.suspended && len(p.ranges.runsWhere(at(OnHost), func(s *span) bool { return !s.hasTag(tag) })) == 0 {
		p.unpark(tag, taken)
		return nil // with nothing to bring back, the program need not be disturbed
	}
	done, err := p.recall(ctx, 0)
	defer done()
	if err != nil {
		return p.named(err)
	}
	unhush, cause := p.hush(ctx)
	if cause != nil && !errors.Is(cause, errNoGate) {
		return p.named(cause)
	}
	moves := func() error {
		if tag == "" {
			p.latch.suspended, p.latch.asleep = false, false
		}
		return p.bringBackPaused(tag, taken, func(s *span) bool { return cause != nil && !s.movesUngated() })
	}
	if cause != nil {
		return p.namedUnlessResume(p.whenEvictableIdle(ctx, moves))
	}
	defer unhush()
	return p.namedUnlessResume(p.whileStill(ctx, moves))
}

// MeetLimit has the policy act now on a pool that holds more than it may, on one device
// or AllDevices. What is still too much afterwards is a *LeftError.
func (e *Engine) MeetLimit(ctx context.Context, device int) error {
	return e.eachOpen(device, func(p *pool) error {
		if err := p.awaitTick(ctx); err != nil {
			return p.named(err)
		}
		if p.catchUp(); p.budget.excess() == 0 {
			return nil
		}
		evicts := p.tickNow().Evict > 0
		if p.closed {
			return ErrClosed
		}
		var cause error
		switch {
		case !p.gated():
			cause = p.whyNoGate()
		case !evicts:
			cause = fmt.Errorf("policy %q does not move live data to the host%s",
				p.advisor.tenure.name, ifNamed(", as %q does", p.engine.wiring.Alternatives.Spilling))
		case p.quiet.capturing():
			cause = errCaptureGoingOn
		case p.latch.failuresInARow > 0:
			cause = p.latch.lastFailure
		}
		return p.left(p.budget.excess(), cause)
	})
}

// left returns nil if no bytes are left. Without a cause, it says what holds the pages.
func (p *pool) left(bytes uint64, cause error) error {
	if bytes == 0 {
		return nil
	}
	return &LeftError{Device: p.ordinal, Left: bytes, Why: p.whyItStays(cause)}
}

func (p *pool) whyItStays(cause error) string {
	var why []string
	if cause != nil {
		why = append(why, cause.Error())
	}
	if p.anchored > 0 {
		why = append(why, units.Size(p.anchored)+" is anchored, since another process or device may use it")
	}
	if cause == nil && p.obtainable(OnHost) < largePage {
		why = append(why, "the host has no room for more")
	}
	if len(why) == 0 {
		why = append(why, "its blocks are pinned, kept there by a rule of the policy, or were in use again too soon")
	}
	return strings.Join(why, "; ")
}
