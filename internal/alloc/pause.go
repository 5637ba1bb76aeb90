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
	return e.eachOpen(AllDevices, func(p *pool) error { return p.unpause(ctx) })
}

// quiesce waits until no work touches any page.
func (p *pool) quiesce(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !p.maySynchronize() {
		return errCaptureGoingOn
	}
	if err := p.synchronize(); err != nil {
		return err
	}
	if p.quiet.captures > 0 {
		return errCaptureGoingOn
	}
	p.catchUp()
	return nil
}

func (p *pool) pause(ctx context.Context) error {
	if !p.hasHostPages() {
		return p.named(errors.New("cannot pause: this driver cannot back device addresses with host memory"))
	}
	if err := p.quiesce(ctx); err != nil {
		return p.named(err)
	}
	p.quiet.pausing = true
	defer func() { p.quiet.pausing = false }()
	runs := p.ranges.runsWhere(func(sl *slot) bool { return sl.where == OnDevice })
	size := totalSize(runs)
	lacking := above(size, p.obtainable(OnHost))
	var err error
	if lacking == 0 {
		var moved uint64
		p.quiet.paused = true
		p.record(Step{Kind: StepPause})
		moved, err = p.migrate(runs, OnHost)
		lacking = size - moved
		p.trim()
	}
	if err == nil && lacking > 0 {
		return p.outOfMemory(&request{Request: Request{Size: size}}, &shortfall{cause: wire.CauseHost, bytes: lacking, where: OnHost})
	}
	return p.named(err)
}

func (p *pool) unpause(ctx context.Context) error {
	movedByPause := func(sl *slot) bool { return sl.paused && sl.where == OnHost }
	if !p.quiet.paused && len(p.ranges.runsWhere(movedByPause)) == 0 {
		return nil
	}
	if err := p.quiesce(ctx); err != nil {
		return p.named(err)
	}
	p.quiet.paused = false
	p.record(Step{Kind: StepResume})
	runs := p.ranges.runsWhere(movedByPause)
	size := totalSize(runs)
	moved, err := p.migrate(runs, OnDevice)
	if err == nil && moved == size {
		// Nothing runs now, so what had spilled before the pause can come back too.
		_, err = p.migrate(p.liveRuns(OnHost, true), OnDevice)
	}
	p.releaseHostCache(everything)
	p.fillFloor()
	p.wakeSleepers()
	if err == nil && moved < size {
		return &ResumeError{Device: p.ordinal, Left: size - moved}
	}
	return p.named(err)
}
