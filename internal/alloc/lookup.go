package alloc

import (
	"cmp"
	"slices"
)

// Find returns the live block that holds an address, on one device or AllDevices.
// Its time does not grow with the pool: for an inner address it walks only the blocks nearby.
func (e *Engine) Find(device int, at Ptr) (info BlockInfo, found bool) {
	e.peek(device, func(p *pool) bool {
		_, s := p.ranges.blocks.find(at)
		if s == nil {
			s = p.ranges.spanAt(at)
		}
		if found = s != nil && s.kind == liveSpan && s.marks&forsaken == 0 && uint64(at-s.addr) < s.asked; found {
			info = p.describe(s)
		}
		return found
	})
	return info, found
}

// Blocks lists the live blocks of one device or AllDevices, by address.
func (e *Engine) Blocks(device int) []BlockInfo {
	var all []BlockInfo
	e.peek(device, func(p *pool) bool {
		p.ranges.blocks.each(func(s *span) {
			if s.marks&forsaken == 0 {
				all = append(all, p.describe(s))
			}
		})
		return false
	})
	slices.SortFunc(all, func(a, b BlockInfo) int { return cmp.Compare(a.Ptr, b.Ptr) })
	return all
}

// peek runs look, which changes nothing, on each pool that device names until it returns true.
func (e *Engine) peek(device int, look func(*pool) bool) {
	first, last := device, device
	if device == AllDevices {
		first, last = 0, maxDevices-1
	}
	for i := first; i <= min(last, maxDevices-1); i++ {
		p := e.existing(i)
		if p == nil {
			continue
		}
		p.mu.Lock()
		done := !p.closed && look(p)
		p.mu.Unlock()
		if done {
			return
		}
	}
}

func (p *pool) describe(s *span) BlockInfo {
	info := BlockInfo{
		Block:  Block{Device: p.ordinal, Ptr: s.addr, Size: s.asked, serial: s.born},
		Client: s.account.client, Tag: s.account.tag, Host: s.host,
	}
	if g := s.region.arena.graph; g != nil {
		info.Graph = g.name
	}
	return info
}

// Owns reports whether an address lies in any pool's ranges, in a block or not.
func (e *Engine) Owns(address uint64) (owned bool) {
	e.peek(AllDevices, func(p *pool) bool {
		owned = p.ranges.regionAt(Ptr(address)) != nil || p.importAt(Ptr(address)) != nil
		return owned
	})
	return owned
}
