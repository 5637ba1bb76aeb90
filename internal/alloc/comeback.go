package alloc

// This file brings a member's data back as it is granted room.

// comeBack restores what has been granted so far, and lets the work in once no more will come.
func (p *pool) comeBack() bool {
	m, f := &p.share, &p.share.following
	if p.mover.busy() {
		return p.awaitMover(p.engine.background) == nil
	}
	var left uint64
	if !p.parked() && p.quiet.mayMove() {
		left = p.movableBytes(OnHost)
	}
	last := m.answered(m.asked) && m.order.Bytes >= m.order.Goal
	if room := p.obtainable(OnDevice); left > 0 && room >= smallPage {
		// Each batch costs a question to the policy, so a few large ones beat many small ones.
		if !last && room < min(left, max(left/8, piece)) && !p.lasted(&f.tricklesSince, choreDelay) {
			return false
		}
		if f.tricklesSince = 0; p.restoreBatch() {
			return true
		}
	}
	cardLags := above(p.budget.granted(), p.pages.counts[OnDevice].inUse()) >= p.obtainable(OnDevice)+largePage
	if !m.answered(m.asked) || m.order.Wait || (left > 0 && (!last || (cardLags && !p.lasted(&f.lagsSince, cardLag)))) {
		return false
	}
	f.lagsSince, f.tricklesSince, m.gateAsked, p.latch.asleep = 0, 0, false, false
	p.reopen()
	p.wakeSleepers()
	return true
}

// hasRoomForDisplaced reports whether a program that runs from the host can now have all its data back.
// The engine took it, so the engine returns it: the pool's policy may know nothing of the host.
func (p *pool) hasRoomForDisplaced() bool {
	m := &p.share
	m.following.displaced = m.following.displaced && p.host > 0
	if !m.following.displaced || p.idleness.idle || m.order.Wait || p.parked() || p.mover.busy() || m.order.Bytes < m.told.Need {
		return false
	}
	return above(p.liveOnHost(), m.size.staying) <= p.obtainable(OnDevice) && p.mayHush()
}

// restoreBatch reports whether anything came back.
func (p *pool) restoreBatch() bool {
	m, interrupts := &p.share, p.engine.gate.interrupts.Load()
	m.following.moving = true
	what := move{to: OnDevice, stop: func() bool { return m.order.Wait || p.engine.gate.interrupts.Load() != interrupts }}
	moved, _, err := p.moveBehindGate(p.engine.background, what, everything)
	if err != nil && !p.closed {
		p.log.Warn("cannot bring all data back from the host, where it stays usable", "error", err)
	}
	m.following.moving = false
	return moved > 0 && err == nil
}
