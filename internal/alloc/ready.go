package alloc

// This file keeps a member's host pages between what it should have ready and what it is granted.

// readyStep is how much host memory is made ahead in one step: a tenth of a second's worth.
const readyStep = 16 * largePage

// hostToKeep is what no tick may take HostHeld below. A member that may have to give way keeps
// pages for all its data if it has them, since each switch needs a different number.
func (p *pool) hostToKeep() uint64 {
	m := &p.share
	if m.order.Ready == 0 && !m.order.Wait {
		return p.hostKept
	}
	return min(max(p.hostKept, max(m.size.pages, m.size.peak, m.size.lastPeak)+piece), p.budget.grant.host)
}

// shedHost gives up the host pages that are over the grant and hold no live data.
func (p *pool) shedHost() {
	most, host := p.budget.grant.host, &p.pages.counts[OnHost]
	if host.kept() <= most {
		return
	}
	if host.inUse() > most {
		p.dropShadows()
	}
	p.releaseInTurns(OnHost, above(most, largePage-1)) // a release rounds down
}

// getReady makes a few host pages ahead, or once there are enough, the shadows.
func (p *pool) getReady() {
	order := p.share.order.Terms
	if order.Ready+order.Shadow == 0 || order.Switching || p.mover.busy() {
		return
	}
	made, err := p.keepHost(p.liveOnHost()+order.Ready+largePage, readyStep, func() bool { return p.share.order.Terms != order || p.workWaits() })
	if err == nil && made {
		p.followIn(0)
	} else if err == nil && p.share.order.Terms == order && order.Shadow > 0 {
		err = p.shadow(min(order.Shadow, p.pages.counts[OnDevice].inUse()))
	}
	if err != nil && p.engine.background.Err() == nil {
		p.log.Warn("cannot get ready to give way", "error", err)
	}
}
