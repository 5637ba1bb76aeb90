package alloc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// errStartOver tells a request that the lock was let go, so its plan is void.
var errStartOver = errors.New("the pool changed during a wait")

// order puts the request's stream behind a waitable fence. A stream under
// capture cannot wait on the GPU, so then the CPU does and the request starts over.
func (p *pool) order(ctx context.Context, r *request, f fence) error {
	for _, m := range f {
		if m.lane == r.lane || m.passed() {
			continue
		}
		err := p.device.StreamWait(r.Stream, m.event().handle)
		if errors.Is(err, ErrCapturing) {
			return p.awaitAndStartOver(ctx, f)
		}
		if err != nil {
			return fmt.Errorf("making stream %#x wait: %w", uint64(r.Stream), err)
		}
	}
	return nil
}

func (p *pool) awaitAndStartOver(ctx context.Context, f fence) error {
	if err := p.await(ctx, f); err != nil {
		return err
	}
	return errStartOver
}

// await blocks until a fence has passed, without holding the lock. Work that
// has no event is waited for with the whole context or, during a capture, not at all.
func (p *pool) await(ctx context.Context, f fence) error {
	for _, m := range slices.Clone(f) {
		eventless := func() bool { return !m.passed() && m.event() == nil }
		if eventless() {
			p.fences.pollLanes()
		}
		if eventless() && (ctx != p.engine.background || p.quiet.timersMaySynchronize()) {
			if waited, err := p.synchronize(); waited {
				return err
			}
		}
		e := m.event()
		if e == nil || m.passed() {
			continue
		}
		e.holders++
		err := p.unlocked(func() error { return p.device.WaitEvent(ctx, e.handle) })
		p.fences.letGo(e)
		if err != nil {
			return fmt.Errorf("waiting for queued work: %w", err)
		}
		p.fences.finish(m.lane, e.epoch)
	}
	return nil
}

// synchronize waits for the whole context, without holding the lock, unless that could break a capture.
func (p *pool) synchronize() (waited bool, err error) {
	return p.synchronizeClearOf(p.quiet.reach())
}

// synchronizeClearOf is synchronize, unless the given device has a capture.
func (p *pool) synchronizeClearOf(device int) (waited bool, err error) {
	leave, ok := p.quiet.beginSynchronize(device)
	if !ok {
		return false, nil
	}
	p.pages.turnover.Synchronized++
	all, quarantined := p.fences.cutAll(), slices.Clone(p.pages.quarantine)
	err = p.unlocked(func() error {
		defer leave()
		return p.device.Synchronize()
	})
	if err != nil {
		return true, fmt.Errorf("waiting for the device: %w", err)
	}
	for _, m := range all {
		p.fences.finish(m.lane, m.epoch)
	}
	p.pages.endQuarantine(quarantined)
	return true, nil
}

// drain waits for as much queued work as it takes to release size bytes of doomed pages.
func (p *pool) drain(ctx context.Context, where Location, size uint64) error {
	counts := &p.pages.counts[where]
	goal := above(counts.draining, size)
	for tries := len(p.ranges.stale); tries > 0 && counts.draining > goal; tries-- {
		capturing := p.quiet.capturing()
		next := slices.IndexFunc(p.ranges.stale, func(s *span) bool {
			return !s.fence.passed() && (!capturing || s.fence.waitable(nil)) && s.drains(where)
		})
		if next < 0 {
			break
		}
		if err := p.await(ctx, p.ranges.stale[next].fence); err != nil {
			return err
		}
		p.ranges.reap()
	}
	p.ranges.reap()
	return nil
}

// The bounds on Growth.Wait. Queued work may itself be waiting for the caller, so this wait must end.
const (
	longestWaitToTrade = time.Second
	lookAgainAfter     = 200 * time.Microsecond
)

// mayWaitToTrade allows a request one wait, and none while the work that outlasted an earlier one goes on.
func (p *pool) mayWaitToTrade(r *request) bool {
	return !r.waitedToTrade && p.outlasting.passed() && !p.quiet.capturing()
}

// waitToTrade gives the work on a cached run some time to finish, and has the request start over.
func (p *pool) waitToTrade(ctx context.Context, r *request, busy run, patience time.Duration) error {
	var work fence
	busy.eachFree(func(s *span) { work.join(s.fence) })
	r.waitedToTrade = true
	for end := p.now + min(patience, longestWaitToTrade); !work.passed() && p.now < end; p.readClock() {
		if err := p.sleep(ctx, min(lookAgainAfter, end-p.now)); err != nil {
			return err
		}
		p.fences.pollLanes()
	}
	p.outlasting = work
	return errStartOver
}

// drains reports whether a stale span holds up the release of a page.
func (s *span) drains(where Location) bool {
	for _, sl := range s.slots() {
		if sl.page != nil && sl.page.doomed && sl.where == where {
			return true
		}
	}
	return false
}

// awaitCache waits until size bytes of the cache are free of queued work, or all of it is.
func (p *pool) awaitCache(ctx context.Context, where Location, size uint64) error {
	size = above(size, p.pages.counts[where].spare.tally().bytes())
	runs := p.ranges.cachedRuns(where, anyFence)
	plainOrder(wire.ToMove, runs)
	var work fence
	for _, r := range runs {
		if size > 0 {
			r.eachFree(func(s *span) { work.join(s.fence) })
			size = above(size, r.size())
		}
	}
	return p.await(ctx, work)
}

func (p *pool) drainAll(ctx context.Context) error {
	if err := p.drain(ctx, OnDevice, everything); err != nil {
		return err
	}
	return p.drain(ctx, OnHost, everything)
}
