package alloc

import (
	"context"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// Pin keeps an evictable block where it is until the matching Unpin, so that
// work on it may be submitted. It counts as a use, and first brings the block
// back from the host as far as room can be made.
func (e *Engine) Pin(ctx context.Context, b Block) error {
	if b.Ptr == 0 {
		return nil
	}
	p, _, s, err := e.lockBlock(b)
	if err != nil {
		return err
	}
	defer p.unlock()
	if !s.region.arena.evictable {
		return p.named(ErrNotEvictable)
	}
	if err := p.remap(); err != nil {
		return p.named(err)
	}
	if born := s.born; s.spilled && s.pins == 0 && s.account.placement != wire.PlaceHost {
		if err := p.bringBack(ctx, s); err != nil {
			return p.named(err)
		}
		if s.born != born {
			return unknownBlock(b)
		}
	}
	s.pins++
	p.touch(s)
	p.record(Step{Kind: StepPin, Ptr: uint64(s.addr), Size: s.asked})
	return nil
}

// Unpin undoes one Pin. The block moves only behind the work queued so far on
// stream, and on the streams given to RecordStream.
func (e *Engine) Unpin(b Block, stream Stream) error {
	if b.Ptr == 0 {
		return nil
	}
	p, _, s, err := e.lockBlock(b)
	if err != nil {
		return err
	}
	defer p.unlock()
	if !s.region.arena.evictable {
		return p.named(ErrNotEvictable)
	}
	if s.pins == 0 {
		return p.named(ErrNotPinned)
	}
	l := p.fences.laneOrAny(stream)
	s.fence.add(p.fences.mark(l))
	for _, user := range s.users() {
		s.fence.add(p.fences.markEarlier(user))
	}
	s.fence.prune()
	s.pins--
	p.touch(s)
	p.record(Step{Kind: StepUnpin, Ptr: uint64(s.addr), Size: s.asked, Stream: l.number})
	p.wakeSleepers()
	return nil
}

func (p *pool) touch(s *span) {
	p.sequence++
	s.used, s.usedAt = p.sequence, p.now
}

// bringBack moves an unpinned evictable block to the device, in place of others if the policy says so.
func (p *pool) bringBack(ctx context.Context, s *span) error {
	p.catchUp()
	whole := run{span: s, region: s.region, lo: s.addr, hi: s.end(), used: s.used}
	var size uint64
	for _, sl := range s.slots() {
		if sl.where == OnHost {
			size += whole.class().bytes()
		}
	}
	if lacking := above(size, p.obtainable(OnDevice)); lacking > 0 {
		if _, err := p.evict(ctx, eviction{size: lacking, inFavourOf: s}); err != nil {
			return err
		}
	}
	_, err := p.moveWhenQuiet(ctx, []run{whole}, OnDevice, size)
	return err
}

// An eviction says how much live data should leave the device.
type eviction struct {
	size uint64
	// anyBlock is set inside an allocation call, where exclusive mode lets every block move.
	anyBlock bool
	// inFavourOf is a block being pinned. No request is at stake then, so nothing
	// moves unless the policy names victims.
	inFavourOf *span
}

// evict moves live data to the host, and returns the bytes of the pages that it freed.
func (p *pool) evict(ctx context.Context, what eviction) (uint64, error) {
	if !p.hasHostPages() {
		return 0, nil
	}
	runs, err := p.movableRuns(OnDevice, what.anyBlock)
	if err != nil {
		return 0, err
	}
	runs = slices.DeleteFunc(runs, func(r run) bool { return r.span == what.inFavourOf })
	plainOrder(wire.ToHost, runs)
	chosen, noted := p.advisor.askEvict(wire.ToHost, runs, what.size)
	if chosen == nil && what.inFavourOf == nil {
		chosen = runs
	}
	chosen = firstPages(chosen, what.size, true)
	moved, err := p.moveWhenQuiet(ctx, chosen, OnHost, totalSize(chosen))
	p.advisor.conclude(noted, outcome(err))
	return moved, err
}

// restoreIfDue does what the policy left for an allocation call to do. It leaves
// the request its room, and never undoes what was evicted for it.
func (p *pool) restoreIfDue(ctx context.Context, r *request) error {
	if r.refusals > 0 || p.quiet.captures > 0 || (p.restoreDue == 0 && p.live >= p.restoreBelow) {
		return nil
	}
	room, due := p.obtainable(OnDevice), p.restoreDue
	if p.host > 0 && room >= 2*largePage && above(room, r.Size) < largePage {
		return nil // it is left to a smaller request
	}
	if p.restoreDue = 0; p.live < p.restoreBelow {
		due, p.restoreBelow = everything, 0
	}
	err := p.restore(ctx, min(due, above(room, r.Size)), true)
	if err == nil {
		p.catchUp()
	}
	return err
}

// restore brings up to size bytes back from the host, as room allows.
func (p *pool) restore(ctx context.Context, size uint64, anyBlock bool) error {
	if size = min(size, p.obtainable(OnDevice)); size < smallPage || p.host == 0 || p.quiet.paused {
		return nil
	}
	// Looking first spares a wait for the whole context when nothing may come back.
	if len(p.liveRuns(OnHost, anyBlock && p.engine.options.Exclusive)) == 0 {
		return nil
	}
	runs, err := p.movableRuns(OnHost, anyBlock)
	if err != nil || p.quiet.paused { // the wait let go of the lock
		return err
	}
	plainOrder(wire.ToDevice, runs)
	chosen, noted := p.advisor.askEvict(wire.ToDevice, runs, size)
	if chosen == nil {
		chosen = runs
	}
	chosen = firstPages(chosen, size, false)
	_, err = p.moveWhenQuiet(ctx, chosen, OnDevice, totalSize(chosen))
	p.advisor.conclude(noted, outcome(err))
	return err
}

// movableRuns lists the live data that may move now. In exclusive mode that is
// all of it, once the whole context is idle.
func (p *pool) movableRuns(from Location, anyBlock bool) ([]run, error) {
	anyBlock = anyBlock && p.engine.options.Exclusive && p.maySynchronize()
	if anyBlock {
		if err := p.synchronize(); err != nil {
			return nil, err
		}
	}
	p.catchUp()
	return p.liveRuns(from, anyBlock), nil
}

func (p *pool) evictableBytes() uint64 {
	if p.hostTotal == 0 {
		return 0
	}
	return totalSize(p.liveRuns(OnDevice, p.engine.options.Exclusive))
}

// liveRuns lists the pages at one Location that no pin, rule, graph or capture holds there.
func (p *pool) liveRuns(from Location, plainToo bool) (runs []run) {
	if p.quiet.captures > 0 {
		return nil
	}
	for _, a := range p.ranges.arenas {
		if a.evictable || (plainToo && !a.reserved) {
			for _, r := range a.regions {
				runs = r.appendLiveRuns(runs, from)
			}
		}
	}
	return runs
}

// moveWhenQuiet waits for the work on the runs' blocks and on size bytes of the
// cache that they will land on, then moves those that nobody has used meanwhile.
func (p *pool) moveWhenQuiet(ctx context.Context, runs []run, to Location, size uint64) (uint64, error) {
	changed := func(r run) bool { return r.span.kind != liveSpan || r.span.used != r.used || r.span.pins > 0 }
	if runs = slices.DeleteFunc(runs, changed); len(runs) == 0 || p.quiet.captures > 0 {
		return 0, nil
	}
	wasPaused := p.quiet.paused
	var work fence
	for _, r := range runs {
		work.join(r.span.fence)
	}
	if err := p.await(ctx, work); err != nil {
		return 0, err
	}
	p.ranges.tidy()
	if err := p.awaitCache(ctx, to, size); err != nil {
		return 0, err
	}
	if p.quiet.captures > 0 || (p.quiet.paused && !wasPaused && to == OnDevice) {
		return 0, nil
	}
	return p.migrate(slices.DeleteFunc(runs, func(r run) bool { return changed(r) || !r.span.fence.passed() }), to)
}
