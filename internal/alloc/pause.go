package alloc

import (
	"context"
	"errors"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

var (
	errCaptureGoingOn = errors.New("a graph capture is going on, so no data can move")
	errNoHostPages    = errors.New("cannot pause: this driver cannot back device addresses with host memory")
	errNoTag          = invalid.Errorf("the tag is empty")
)

// Pause moves all live data but anchored blocks to the host and gives the device memory
// back, under any policy. Pointers stay valid. No other thread may submit GPU work until
// it returns. If the host lacks the room, it returns an *OutOfMemoryError.
func (e *Engine) Pause(ctx context.Context) error {
	return e.eachOpen(AllDevices, func(p *pool) error { return p.pause(ctx, "", false) })
}

// Resume brings back what Pause and PauseTag moved, on the same terms. What finds no room
// stays on the host, usable, and is reported by a *ResumeError. Data that had
// spilled before the pause comes back too, into any room that is left.
func (e *Engine) Resume(ctx context.Context) error {
	return e.eachOpen(AllDevices, func(p *pool) error { return p.resume(ctx, "") })
}

// PauseTag is Pause for the pages that only blocks of one tag lie on. With discard their contents
// are dropped: using such a block is then a fault until ResumeTag, after which it holds zeros.
func (e *Engine) PauseTag(ctx context.Context, tag string, discard bool) error {
	if tag == "" {
		return errNoTag
	}
	return e.eachOpen(AllDevices, func(p *pool) error { return p.pause(ctx, tag, discard) })
}

// ResumeTag undoes PauseTag.
func (e *Engine) ResumeTag(ctx context.Context, tag string) error {
	if tag == "" {
		return errNoTag
	}
	return e.eachOpen(AllDevices, func(p *pool) error { return p.resume(ctx, tag) })
}

// parked reports whether the program or the operator has paused the whole pool.
func (p *pool) parked() bool { return p.quiet.paused || p.latch.suspended }

// hasTag is true of every span for the empty tag.
func (s *span) hasTag(tag string) bool {
	return tag == "" || (s.kind == liveSpan && s.account.tag == tag)
}

func (p *pool) blocksTagged(tag string) (blocks []*span) {
	p.ranges.blocks.each(func(s *span) {
		if s.hasTag(tag) {
			blocks = append(blocks, s)
		}
	})
	return blocks
}

// park keeps ticks from bringing a tag's blocks back.
func (p *pool) park(tag string, by marks) {
	if tag == "" && p.gated() {
		return // the whole pool's state does that
	}
	for _, s := range p.blocksTagged(tag) {
		s.marks |= by
		p.census.note(s)
	}
}

func (p *pool) unpark(tag string, by marks) {
	for _, s := range p.blocksTagged(tag) {
		s.marks &^= by
		p.census.note(s)
	}
}

// whenIdle runs moves once no work touches any page, and no other move is in flight.
func (p *pool) whenIdle(ctx context.Context, moves func() error) error {
	if err := ctx.Err(); err != nil {
		return p.named(err)
	}
	// The caller has promised quiet, so a gate that does not shut is no obstacle.
	if p.mayHush() {
		if unhush, err := p.hush(ctx); err == nil {
			defer unhush()
		} else if p.closed {
			return ErrClosed
		}
	}
	ran, err := p.synchronize()
	if ran && err == nil {
		err = p.awaitMover(ctx)
	}
	if err != nil {
		return p.named(err)
	}
	if ran {
		p.catchUp()
		ran, err = p.withTurn(moves)
	}
	if !ran {
		return p.named(errCaptureGoingOn)
	}
	return err
}

func (p *pool) pause(ctx context.Context, tag string, discard bool) error {
	if tag != "" && len(p.blocksTagged(tag)) == 0 {
		return nil
	}
	if !discard && !p.hasHostPages() {
		return p.named(errNoHostPages)
	}
	return p.whenIdle(ctx, func() error {
		if discard {
			return p.named(p.discard(tag))
		}
		runs := p.ranges.runsWhere(at(OnDevice), func(s *span) bool { return !s.hasTag(tag) })
		size, host := totalSize(runs), &p.pages.counts[OnHost]
		lacking := above(size, p.budget.hostSpare()+host.cached+host.draining+p.shadows.bytes)
		if lacking == 0 {
			if tag == "" {
				p.quiet.paused = true
			} else {
				p.park(tag, parked)
			}
			p.record(Step{Kind: StepPause, Tag: tag})
			moved, err := p.carryOut(move{runs: runs, to: OnHost, forPause: true, release: true})
			if tag == "" {
				p.releaseInTurns(OnDevice, 0)
				p.trim() // what other threads freed meanwhile
			}
			if lacking = size - moved; err != nil || lacking == 0 || p.closed {
				return p.named(err)
			}
		}
		lacks := &shortfall{cause: wire.CauseHost, bytes: lacking, where: OnHost, forPause: true}
		return p.outOfMemory(&request{Request: Request{Size: size}}, lacks)
	})
}

func movedByPause(sl *slot) bool { return sl.paused && sl.where == OnHost }

func (p *pool) resume(ctx context.Context, tag string) error {
	marked, unfilledBytes := false, uint64(0)
	for _, s := range p.blocksTagged(tag) {
		if marked = marked || s.marks&(parked|discarded) != 0; s.marks&discarded != 0 {
			unfilledBytes += s.size
		}
	}
	others := func(s *span) bool { return !s.hasTag(tag) }
	if !marked && (tag != "" || !p.quiet.paused) && !p.mover.busy() && len(p.ranges.runsWhere(movedByPause, others)) == 0 {
		return nil
	}
	done, err := p.recall(ctx, unfilledBytes)
	defer done()
	if err != nil {
		return p.named(err)
	}
	return p.whenIdle(ctx, func() error {
		if tag == "" {
			p.quiet.paused = false
		}
		// Discarded blocks come first: unlike the others, they are unusable until they have pages.
		unfilled := p.refill(tag)
		err := p.bringBackPaused(tag, parked, nil)
		if unfilled != nil {
			return unfilled
		}
		p.releaseInTurns(OnHost, p.hostToKeep())
		p.releaseHostCache(above(p.pages.counts[OnHost].kept(), p.hostToKeep()))
		return p.namedUnlessResume(err)
	})
}

// bringBackPaused moves what a pause of the tag left on the host, but for the pages of spans that stay.
// The caller has the turn, and no work touches the rest.
func (p *pool) bringBackPaused(tag string, by marks, stays func(*span) bool) error {
	p.record(Step{Kind: StepResume, Tag: tag})
	p.unpark(tag, by)
	if p.latch.suspended || (by == taken && p.quiet.paused) {
		return nil // neither the program nor the operator can end the other's pause
	}
	skipped := func(s *span) bool { return !s.hasTag(tag) || s.paused() || (stays != nil && stays(s)) }
	runs := p.ranges.runsWhere(movedByPause, skipped)
	size := totalSize(runs)
	moved, err := p.carryOut(move{runs: runs, to: OnDevice})
	if err == nil && moved == size && !p.closed {
		// Nothing runs now, so what had spilled before the pause can come back too.
		spilled := p.ranges.runsWhere(at(OnHost), func(s *span) bool { return skipped(s) || (s.kind == liveSpan && s.staysAt(OnHost)) })
		_, err = p.carryOut(move{runs: spilled, to: OnDevice})
	}
	if p.fillFloor(); !p.closed && above(p.floor(), p.pages.counts[OnDevice].kept()) >= smallPage {
		p.replan() // others have taken the room meanwhile, and the policy may want to look out for it
	}
	p.wakeSleepers()
	if err == nil && moved < size {
		return &ResumeError{Device: p.ordinal, Left: size - moved}
	}
	return err
}

// namedUnlessResume leaves alone the error that names its device already.
func (p *pool) namedUnlessResume(err error) error {
	if full := (*ResumeError)(nil); errors.As(err, &full) {
		return err
	}
	return p.named(err)
}
