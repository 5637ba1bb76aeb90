package alloc

import "sync/atomic"

// The cap on host pages is the process's, so the pools of all devices share it.

// pinnedTotal counts the host pages of all of an engine's pools, with those that are about to be made.
type pinnedTotal struct{ total atomic.Uint64 }

func (t *pinnedTotal) bytes() uint64 { return t.total.Load() }

// add counts size more unless that would pass most. Pools call it under different locks.
func (t *pinnedTotal) add(size, most uint64) bool {
	for {
		now := t.total.Load()
		if now+size > most {
			return false
		}
		if t.total.CompareAndSwap(now, now+size) {
			return true
		}
	}
}

func (t *pinnedTotal) remove(size uint64) { t.total.Add(-size) }

// pinnedElsewhere is the host memory of the engine's other pools.
func (p *pool) pinnedElsewhere() uint64 {
	ours := &p.pages.counts[OnHost]
	return above(p.pages.pinned.bytes(), ours.held+ours.promised)
}

// reclaimHost has the other pools give up host cache until this one could have size
// bytes, since they all share one cap. It lets go of the lock.
func (p *pool) reclaimHost(size uint64) error {
	if p.pinnedElsewhere() == 0 {
		return nil
	}
	lacking := above(size, p.obtainable(OnHost))
	if lacking == 0 {
		return nil
	}
	return p.unlocked(func() error {
		return p.engine.eachOpen(AllDevices, func(other *pool) error {
			if before := other.pages.counts[OnHost].kept(); other != p && lacking > 0 {
				other.catchUp()
				other.releaseCache(release{where: OnHost, size: lacking, atLeast: true})
				lacking = above(lacking, before-other.pages.counts[OnHost].kept())
			}
			return nil
		})
	})
}

// hostNeed is the host memory that would make up for a shortfall.
func (p *pool) hostNeed(lacks *shortfall) uint64 {
	if lacks.where == OnHost {
		return p.obtainable(OnHost) + lacks.bytes
	}
	return lacks.bytes
}
