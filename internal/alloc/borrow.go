package alloc

// borrow takes a span that other streams freed, behind a wait on the GPU. It
// calls the driver for those streams alone, where the slow path would poll them
// all. It returns nil if anything stands in the way.
func (p *pool) borrow(r *Request, b *binding) *span {
	if b.arena.graph != nil || !p.quiet.mayRecord() {
		return nil
	}
	var best *span
	bestCost := 0
	b.arena.eachIndex(OnDevice, func(x *index) {
		s := x.fit(b.size)
		if s == nil {
			return
		}
		if cost, ok := s.fence.costTo(b.lane); ok && (best == nil || cost < bestCost || (cost == bestCost && s.size < best.size)) {
			best, bestCost = s, cost
		}
	})
	if best == nil {
		return nil
	}
	for _, m := range best.fence {
		if m.lane == b.lane {
			continue
		}
		if !m.passed() && m.event() == nil {
			p.fences.seal(m.lane)
		}
		if e := m.event(); !m.passed() && (e == nil || p.device.StreamWait(r.Stream, e.handle) != nil) {
			return nil
		}
	}
	return p.ranges.carve(best, b.size)
}

// costTo ranks what it takes to put own behind a fence: nothing, a wait for old
// work, or a wait for all that is queued now. ok is false if no event can be had.
func (f fence) costTo(own *lane) (cost int, ok bool) {
	for _, m := range f {
		switch {
		case m.lane == own || m.passed():
		case m.event() != nil:
			cost = max(cost, 1)
		case m.lane.lasting && !m.lane.ended:
			cost = 2
		default:
			return 0, false
		}
	}
	return cost, true
}
