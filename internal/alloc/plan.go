package alloc

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

const (
	shortestTick   = 10 * time.Millisecond
	longestRest    = time.Minute
	largestRoundTo = units.GiB
)

// askReserve needs no pool, so that a swap can ask without the lock. It returns a checked and clamped copy of the plan.
func askReserve(instance wire.Instance, view *wire.Pool) (plan wire.Plan, decided bool, err error) {
	if decided, err = instance.Reserve(view, &plan); !decided || err != nil {
		return wire.Plan{}, false, err
	}
	if len(plan.Rules) > wire.MaxRules {
		return wire.Plan{}, false, fmt.Errorf("%d rules, where %d are allowed", len(plan.Rules), wire.MaxRules)
	}
	plan.Rules = slices.Clone(plan.Rules)
	for i := range plan.Rules {
		rule := &plan.Rules[i]
		if rule.Placement > wire.PlaceAsk {
			return wire.Plan{}, false, fmt.Errorf("rule %d has the unknown placement %d", i, rule.Placement)
		}
		rule.Client, rule.Tag = strings.Clone(rule.Client), strings.Clone(rule.Tag)
		rule.RoundTo = min(rule.RoundTo, largestRoundTo)
	}
	if plan.Tick != 0 {
		plan.Tick = max(plan.Tick, shortestTick)
	}
	return plan, true, nil
}

// replan asks reserve again. Without an answer the last plan stands.
func (p *pool) replan() {
	if !p.advisor.tenure.has(wire.HookReserve) {
		return
	}
	noted := p.advisor.beginNote(wire.HookReserve)
	plan, decided, err := askReserve(p.advisor.tenure.instance, &p.advisor.exchange.pool)
	if p.advisor.heard(noted, decided, err) {
		p.adopt(plan, noted)
	}
	p.enforcePlan()
	p.advisor.conclude(noted, "")
}

func (p *pool) adopt(plan wire.Plan, noted *note) {
	noted.plan = plan
	if !slices.Equal(plan.Rules, p.advisor.plan.Rules) {
		p.accounts.setRules(plan.Rules)
	}
	if plan.Tick != p.advisor.plan.Tick {
		p.advisor.ticker.cancel()
	}
	p.advisor.plan, p.budget.ceiling, p.budget.hostCeiling = plan, plan.Ceiling, plan.HostCeiling
	p.wakeSleepers()
}

// enforcePlan brings what is held between the floor and the ceiling, and sees that a tick is coming.
func (p *pool) enforcePlan() {
	if p.advisor.ticker.stop == nil {
		p.scheduleTick(p.advisor.plan.Tick)
	}
	p.catchUp()
	p.fillFloor()
}

func (p *pool) floor() uint64 {
	if p.quiet.paused {
		return 0
	}
	most, _ := p.budget.allowance()
	return min(p.advisor.plan.Floor, most)
}

// fillFloor takes what the floor lacks, or as much of it as the card has.
func (p *pool) fillFloor() {
	if p.pages.counts[OnDevice].promised > 0 {
		return // a move is making its pages, and needs the room first
	}
	for _, class := range sizeClasses {
		p.stock(p.ranges.plain[class], above(p.floor(), p.pages.counts[OnDevice].kept()))
	}
}

func (p *pool) scheduleTick(next time.Duration) {
	if next != 0 && p.advisor.tenure.has(wire.HookTick) {
		p.schedule(&p.advisor.ticker, next, p.tick)
	}
}

func (p *pool) tick() {
	p.catchUp()
	if !p.advisor.tenure.has(wire.HookTick) {
		return // it faulted just now
	}
	noted := p.advisor.askTick()
	p.peakLive = p.highestLive()
	p.recentLive, p.recentInUse = p.live, p.pages.counts[OnDevice].inUse()
	wish := noted.adjustment
	if released := p.released; wish.Replan {
		p.replan()
		wish.Release = above(wish.Release, p.released-released) // a lower ceiling has done that much already
	}
	ticking := p.advisor.tenure
	err := p.adjust(wish)
	if p.closed {
		return
	}
	p.advisor.conclude(noted, outcome(err))
	if p.readClock(); p.advisor.tenure == ticking && (wish.Next != 0 || p.advisor.plan.Tick != 0) {
		// A slow tick delays the next one, so that ticks cannot take up most of the pool's time.
		rest := min(4*(p.now-noted.at), longestRest)
		p.scheduleTick(max(cmp.Or(wish.Next, p.advisor.plan.Tick), rest, shortestTick))
	}
}

func (p *pool) adjust(wish wire.Adjustment) error {
	p.releaseAboveFloor(wish.Release)
	p.releaseHostCache(min(wish.ReleaseHost, everything))
	if p.quiet.paused {
		return nil
	}
	p.stock(p.ranges.plain[large], wish.Create)
	if p.restoreDue = 0; wish.Restore == 0 || p.host == 0 {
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
