package alloc

import (
	"context"
	"errors"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
)

// Anchor brings a block back to the device, and keeps its pages where they are until it is freed, since
// something that no gate sees may use it. What cannot come back is kept on the host instead.
// The caller must not be inside the gate.
func (e *Engine) Anchor(ctx context.Context, b Block) error {
	if b.Ptr == 0 {
		return nil
	}
	return e.withSettled(ctx, b, (*pool).anchor)
}

// withSettled runs f on a block that is not moving, after one try at bringing it back.
func (e *Engine) withSettled(ctx context.Context, b Block, f func(*pool, *span) error) error {
	p, _, s, err := e.lockBlock(b)
	if err != nil {
		return err
	}
	defer p.unlock()
	// Every wait lets go of the lock, and the block may be freed meanwhile.
	for born, tried := s.born, false; ; {
		switch {
		case s.marks&anchored != 0:
			return p.named(f(p, s))
		case s.marks&discarded != 0:
			return p.named(invalid.Errorf("the block's contents were discarded: resume its tag first"))
		case p.mover.busy() && (s.moving || s.spilled):
			err = p.awaitMover(ctx)
		case s.spilled && !tried:
			tried, err = true, p.bringBackToAnchor(ctx, s)
		default:
			return p.named(f(p, s))
		}
		if err != nil {
			return p.named(err)
		}
		if s.born != born {
			return unknownBlock(b)
		}
	}
}

func (p *pool) bringBackToAnchor(ctx context.Context, s *span) error {
	born := s.born
	if !p.gated() {
		if s.region.arena.evictable && s.pins == 0 {
			return p.bringBack(ctx, s)
		}
		return nil
	}
	done, err := p.recall(ctx, 0)
	defer done()
	if err != nil {
		return err
	}
	unhush, err := p.hush(ctx)
	if err != nil {
		return errors.Join(p.errIfClosed(), ctx.Err())
	}
	defer unhush()
	if s.born != born {
		return nil
	}
	if lacking := above(s.hostPageBytes(), p.obtainable(OnDevice)); lacking > 0 {
		p.touch(s)
		s.pins++ // so that its part on the device is no victim
		_, err = p.moveChosen(ctx, move{to: OnHost}, lacking)
		if s.born == born {
			s.pins--
			p.census.note(s)
		}
	}
	if err == nil {
		err = p.whileStill(ctx, func() (err error) {
			if s.born == born {
				whole := run{span: s, region: s.region, lo: s.region.pageDown(s.addr), hi: s.region.pageUp(s.end())}
				_, err = p.carryOut(move{runs: []run{whole}, to: OnDevice})
			}
			return err
		})
	}
	if errors.Is(err, errCaptureGoingOn) {
		return nil
	}
	return err
}

func (p *pool) anchor(s *span) error {
	if s.marks&anchored != 0 {
		return nil
	}
	if s.spilled {
		if err := p.mover.mapAbsent(); err != nil {
			return err
		}
		p.log.Warn("a block that others may use could not come back from the host, so it stays there until it is freed")
	}
	for _, sl := range s.slots() {
		if sl.page.anchors++; sl.page.anchors == 1 && sl.where == OnDevice {
			p.anchoredPages += sl.page.class.bytes()
		}
		p.dropShadow(sl.page)
	}
	s.marks |= anchored
	p.census.note(s)
	p.anchored += s.asked
	p.record(Step{Kind: StepAnchor, Ptr: uint64(s.addr), Size: s.asked})
	return nil
}

// unmark undoes a freed block's marks.
func (p *pool) unmark(s *span) {
	if s.marks&anchored != 0 {
		p.anchored -= s.asked
		for _, sl := range s.slots() {
			if sl.page.anchors--; sl.page.anchors == 0 && sl.where == OnDevice {
				p.anchoredPages -= sl.page.class.bytes()
			}
		}
	}
	if s.marks&discarded != 0 {
		p.ranges.loosenFrozen() // it may have been the last block on a discarded page
	}
	s.marks = 0
}
