package alloc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

const longestRest = time.Minute

func (p *pool) scheduleTick(next time.Duration) {
	if next != 0 && p.advisor.tenure.has(wire.HookTick) {
		p.schedule(&p.advisor.ticker, next, p.tick)
	}
}

func (p *pool) tick() {
	if p.ticking != nil { // two at once would each evict the same excess
		p.scheduleTick(choreDelay)
		return
	}
	p.tickNow()
}

// awaitTick returns once no tick is under way.
func (p *pool) awaitTick(ctx context.Context) error {
	for p.ticking != nil {
		done := p.ticking
		err := p.unlocked(func() error {
			select {
			case <-done:
				return nil
			case <-ctx.Done():
				return fmt.Errorf("gave up waiting for the policy's last step: %w", ctx.Err())
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// tickNow asks tick, does what it says, and returns that. No other tick may be under way.
func (p *pool) tickNow() wire.Adjustment {
	p.catchUp()
	p.lookAtGate()
	if !p.advisor.tenure.has(wire.HookTick) {
		return wire.Adjustment{} // it may have faulted just now
	}
	p.ticking = make(chan struct{})
	defer func() {
		close(p.ticking)
		p.ticking = nil
	}()
	noted := p.advisor.askTick()
	p.measure()
	p.peakLive = p.highestLive()
	p.recentLive, p.recentInUse = p.live, p.pages.counts[OnDevice].inUse()
	wish := noted.adjustment
	if released := p.released; wish.Replan {
		p.replan()
		wish.Release = above(wish.Release, p.released-released) // a lower ceiling has done that much already
	}
	asked := p.advisor.tenure
	err := p.adjust(wish)
	// A slow tick delays the next one, so that ticks cannot take up most of the pool's time.
	// Giving way does not count: it runs outside the lock, and others may be waiting for the memory.
	p.readClock()
	rest := min(4*(p.now-noted.at), longestRest)
	if !p.closed {
		err = errors.Join(err, p.giveWay(wish))
	}
	if p.closed {
		return wish
	}
	p.advisor.conclude(noted, outcome(err))
	if p.advisor.tenure == asked && (wish.Next != 0 || p.advisor.plan.Tick != 0) {
		p.scheduleTick(max(cmp.Or(wish.Next, p.advisor.plan.Tick), rest, shortestTick))
	}
	return wish
}

func (p *pool) adjust(wish wire.Adjustment) error {
	p.hostKept = min(wish.KeepHost, everything)
	p.releaseAboveFloor(wish.Release)
	p.releaseHostCache(min(wish.ReleaseHost, above(p.pages.counts[OnHost].kept(), p.hostToKeep())))
	if p.parked() {
		return nil
	}
	p.stock(p.ranges.largestHome(), large, wish.Create)
	if p.restoreDue = 0; wish.Restore == 0 || wish.Evict > 0 || p.host == 0 {
		return nil
	}
	size, before := min(wish.Restore, everything), p.pages.counts[OnDevice].inUse()
	p.ranges.tidy()
	if err := p.restore(p.engine.background, size, false); err != nil {
		p.log.Warn("cannot bring data back from the host", "error", err)
		return err
	}
	if p.engine.options.Exclusive && p.host > 0 {
		p.restoreDue = above(size, above(p.pages.counts[OnDevice].inUse(), before))
	}
	return nil
}

// giveWay evicts, or prepares to.
func (p *pool) giveWay(wish wire.Adjustment) (err error) {
	p.ranges.tidy()
	switch {
	case wish.Evict > 0:
		err = p.offload(min(wish.Evict, everything))
	case wish.Shadow > 0:
		err = p.shadow(min(wish.Shadow, everything))
	}
	if err == nil && !p.closed {
		const aRound = 128 * largePage // little, so that the next tick can change its mind
		_, err = p.keepHost(p.hostKept, aRound, nil)
	}
	if err != nil && p.engine.background.Err() == nil {
		p.log.Warn("cannot move data to the host", "error", err)
	}
	return err
}
