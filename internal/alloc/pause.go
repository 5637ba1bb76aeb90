package alloc

import (
	"context"
	"errors"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

var errCaptureGoingOn = errors.New("a graph capture is going on, so no data can move")

// Pause moves all live data to the host and gives all device memory back, under
// any policy. Pointers stay valid. No other thread may submit GPU work until it
// returns. If the host lacks the room, it returns an *OutOfMemoryError.
func (e *Engine) Pause(ctx context.Context) error {
	return e.eachOpen(AllDevices, func(p *pool) error { return p.pause(ctx) })
}

// Resume brings back what Pause moved, on the same terms. What finds no room
// stays on the host, usable, and is reported by a *ResumeError. Data that had
// spilled before the pause comes back too, into any room that is left.
func (e *Engine) Resume(ctx context.Context) error {
	return e.eachOpen(AllDevices, func(p *pool) error { return p.resume(ctx) })
}

// whenIdle runs moves once no work touches any page, and no other move is in flight.
func (p *pool) whenIdle(ctx context.Context, moves func() error) error {
	if err := ctx.Err(); err != nil {
		return p.named(err)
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

func (p *pool) pause(ctx context.Context) error {
	if !p.hasHostPages() {
		return p.named(errors.New("cannot pause: this driver cannot back device addresses with host memory"))
	}
	return p.whenIdle(ctx, func() error {
		runs := p.ranges.runsWhere(func(sl *slot) bool { return sl.where == OnDevice })
		size, host := totalSize(runs), &p.pages.counts[OnHost]
		lacking := above(size, p.budget.hostSpare()+host.cachedBytes()+host.draining)
		if lacking == 0 {
			p.quiet.paused = true
			p.record(Step{Kind: StepPause})
			moved, err := p.carryOut(move{runs: runs, to: OnHost, forPause: true})
			p.releaseInTurns(OnDevice, 0)
			p.trim() // what other threads freed meanwhile
			if lacking = size - moved; err != nil || lacking == 0 || p.closed {
				return p.named(err)
			}
		}
		lacks := &shortfall{cause: wire.CauseHost, bytes: lacking, where: OnHost, forPause: true}
		return p.outOfMemory(&request{Request: Request{Size: size}}, lacks)
	})
}

func (p *pool) resume(ctx context.Context) error {
	movedByPause := func(sl *slot) bool { return sl.paused && sl.where == OnHost }
	if !p.quiet.paused && !p.mover.busy() && len(p.ranges.runsWhere(movedByPause)) == 0 {
		return nil
	}
	return p.whenIdle(ctx, func() error {
		p.quiet.paused = false
		p.record(Step{Kind: StepResume})
		runs := p.ranges.runsWhere(movedByPause)
		size := totalSize(runs)
		moved, err := p.carryOut(move{runs: runs, to: OnDevice})
		if err == nil && moved == size {
			// Nothing runs now, so what had spilled before the pause can come back too.
			_, err = p.carryOut(move{runs: p.liveRuns(OnHost, true), to: OnDevice})
		}
		p.releaseInTurns(OnHost, 0)
		p.releaseHostCache(everything)
		p.fillFloor()
		p.wakeSleepers()
		if err == nil && moved < size {
			return &ResumeError{Device: p.ordinal, Left: size - moved}
		}
		return p.named(err)
	})
}
