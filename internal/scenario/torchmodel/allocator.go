// Package torchmodel models PyTorch's CUDA caching allocator at its default
// settings, and with expandable segments. It counts bytes and touches no device.
//
// A cache serves one stream's small or large requests, inside one graph's pool or outside all.
// A segment is a range of addresses that a cache has from the driver, and a block is a piece of one.
//
// A request stops at the first step that yields a block:
//  1. Take the smallest free block of its cache that is large enough.
//  2. Get memory from the driver: a new segment, or pages under the cache's one expandable segment.
//  3. Unless a capture is under way: wait for the device, give back all that can be, and try step 2 again.
//
// What the block has to spare is then split off.
package torchmodel

import "github.com/gpupolicy/gpupolicy/internal/base/units"

// PyTorch's constants.
const (
	blockUnit = 512
	// largestSmall is the largest request of a small cache.
	largestSmall = units.MiB
	// These two are also the pages of expandable segments.
	smallSegment = 2 * units.MiB
	largeSegment = 20 * units.MiB
	// A request of ownSegment or more gets a segment of its own size, in whole driverPages.
	ownSegment = 10 * units.MiB
	driverPage = 2 * units.MiB
)

// mostRoom keeps every sum of sizes, and every address, far from overflow.
const mostRoom = 2 * units.TiB

type cacheKey struct {
	stream uint64
	small  bool
}

// A pool is the caches of one graph, or those outside all graphs.
type pool struct {
	// captured is set while a graph may be replayed. Nothing of the pool then goes back to the driver.
	captured bool
	caches   map[cacheKey]*cache
	// stirred lists the caches that have gained free memory since the last release.
	stirred []*cache
}

type allocator struct {
	expandable bool
	// room is what the card can give, and limit is the program's own cap, or 0.
	room, limit    uint64
	held, peakHeld uint64
	// peakChecked is the most that was compared with the limit.
	peakChecked uint64

	ordinary *pool
	graphs   map[uint64]*pool
	// retired are the pools of released graphs that may have something to give back.
	retired []*pool
	// lowest is the address of the newest segment.
	lowest uint64
}

func newAllocator(expandable bool) *allocator {
	return &allocator{expandable: expandable, ordinary: newPool(false), graphs: map[uint64]*pool{}, lowest: 1 << 63}
}

func newPool(captured bool) *pool { return &pool{captured: captured, caches: map[cacheKey]*cache{}} }

func roundUp(bytes, unit uint64) uint64 { return (bytes + unit - 1) / unit * unit }

func (a *allocator) cacheFor(size, stream, graph uint64) *cache {
	p, key := a.ordinary, cacheKey{stream, size <= largestSmall}
	if graph != 0 {
		if a.graphs[graph] == nil {
			a.graphs[graph] = newPool(true)
		}
		p = a.graphs[graph]
	}
	c := p.caches[key]
	if c == nil {
		c = newCache(p, key, a.expandable)
		p.caches[key] = c
		a.stir(c) // so that it is forgotten if it gets nothing
	}
	return c
}

// alloc is steps 1 and 2. It returns nil if there is no room.
func (a *allocator) alloc(size, stream, graph uint64) *block {
	if size > mostRoom {
		return nil
	}
	size = roundUp(size, blockUnit)
	c := a.cacheFor(size, stream, graph)
	b := c.bestFit(size)
	if b == nil {
		if b = a.grow(c, size); b == nil {
			return nil
		}
	}
	c.unlist(b)
	// Only in an ordinary large segment is a rest too small for any request left with the block.
	if rest := b.size - size; rest > largestSmall || rest > 0 && (c.small || a.expandable) {
		c.list(b.split(size))
	}
	b.state = inUse
	return b
}

func segmentSize(request uint64) uint64 {
	switch {
	case request <= largestSmall:
		return smallSegment
	case request < ownSegment:
		return largeSegment
	}
	return roundUp(request, driverPage)
}

// grow gives a cache a free block of at least that size, or returns nil.
func (a *allocator) grow(c *cache, size uint64) *block {
	// The cap is checked for a whole segment, even where an expandable one needs fewer pages.
	segment := segmentSize(size)
	if a.peakChecked = max(a.peakChecked, a.held+segment); a.limit != 0 && a.held+segment > a.limit {
		return nil
	}
	if a.expandable {
		return a.expand(c, size)
	}
	if !a.take(c, segment) {
		return nil
	}
	// The driver mostly hands out falling addresses, so of two equal blocks the one in the newer segment wins.
	a.lowest -= segment
	return c.settle(&block{cache: c, address: a.lowest, size: segment}, free)
}

// take gets memory from the driver.
func (a *allocator) take(c *cache, bytes uint64) bool {
	if a.held+bytes > a.room {
		return false
	}
	a.held, c.held = a.held+bytes, c.held+bytes
	a.peakHeld = max(a.peakHeld, a.held)
	return true
}

func (a *allocator) free(b *block) {
	b.cache.settle(b, free)
	a.stir(b.cache)
}

// stir has the next release look at a cache. A release that looked at all would take longer with each stream and graph.
func (a *allocator) stir(c *cache) {
	if c.stirred {
		return
	}
	if c.pool != a.ordinary && !c.pool.captured && len(c.pool.stirred) == 0 {
		a.retired = append(a.retired, c.pool)
	}
	c.stirred, c.pool.stirred = true, append(c.pool.stirred, c)
}

// releaseGraph lets the next release have a graph's memory. No other request ever reuses it.
func (a *allocator) releaseGraph(graph uint64) {
	if p := a.graphs[graph]; p != nil {
		delete(a.graphs, graph)
		p.captured, a.retired = false, append(a.retired, p)
	}
}

// releaseCached gives back all that it can, except of graphs that may still be replayed.
func (a *allocator) releaseCached() {
	for _, p := range append(a.retired, a.ordinary) {
		for _, c := range p.stirred {
			released := c.release()
			a.held, c.held, c.stirred = a.held-released, c.held-released, false
			if c.held == 0 {
				delete(p.caches, c.cacheKey)
			}
		}
		p.stirred = p.stirred[:0]
	}
	a.retired = a.retired[:0]
}
