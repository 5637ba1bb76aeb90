package torchmodel

import "github.com/google/btree"

type state uint8

const (
	inUse state = iota // by the program, or by work that was queued when it was freed
	free
	unmapped // addresses of an expandable segment with no pages under them
)

// A block is a piece of a segment. No two neighbours are both free, or both unmapped.
type block struct {
	cache         *cache
	address, size uint64
	state         state
	before, after *block
}

// split cuts an unlisted block at that size, and returns the rest.
func (b *block) split(size uint64) *block {
	rest := &block{cache: b.cache, address: b.address + size, size: b.size - size, state: b.state, before: b, after: b.after}
	if b.after != nil {
		b.after.before = rest
	}
	b.size, b.after = size, rest
	return rest
}

// absorb joins the block after b to it. Both are unlisted.
func (b *block) absorb() {
	b.size += b.after.size
	if b.after = b.after.after; b.after != nil {
		b.after.before = b
	}
}

func (b *block) is(s state) bool { return b != nil && b.state == s }

// reach is the size that a free block could grow to by mapping the addresses after it.
func (b *block) reach() uint64 {
	if b.after.is(unmapped) {
		return b.size + b.after.size
	}
	return b.size
}

type cache struct {
	cacheKey
	pool    *pool
	held    uint64
	stirred bool // it is in its pool's list
	// free goes by size and then address, and unmapped by address. That is nil unless the segment is expandable.
	free, unmapped *btree.BTreeG[*block]
	// probe is the key of a search, kept here so that none is made on the heap.
	probe block
}

const (
	treeDegree = 8
	// segmentAddresses is more than a trace can use up. PyTorch reserves 9/8 of the card, and then begins another segment.
	segmentAddresses = 1 << 62
)

func newCache(p *pool, key cacheKey, expandable bool) *cache {
	c := &cache{cacheKey: key, pool: p, free: btree.NewG(treeDegree, func(a, b *block) bool {
		return a.size < b.size || a.size == b.size && a.address < b.address
	})}
	if expandable {
		c.unmapped = btree.NewG(treeDegree, func(a, b *block) bool { return a.address < b.address })
		c.settle(&block{cache: c, size: segmentAddresses}, unmapped)
	}
	return c
}

func (c *cache) treeOf(b *block) *btree.BTreeG[*block] {
	if b.state == unmapped {
		return c.unmapped
	}
	return c.free
}

func (c *cache) list(b *block)   { c.treeOf(b).ReplaceOrInsert(b) }
func (c *cache) unlist(b *block) { c.treeOf(b).Delete(b) }

// settle lists a block as free or unmapped, joined with its like on either side, and returns the whole.
func (c *cache) settle(b *block, s state) *block {
	if b.state = s; b.after.is(s) {
		c.unlist(b.after)
		b.absorb()
	}
	if b.before.is(s) {
		b = b.before
		c.unlist(b)
		b.absorb()
	}
	c.list(b)
	return b
}

// bestFit is the smallest free block that is large enough, or nil. A block that could grow
// counts at its reach, and so gives way for as long as the next in size reaches less far.
func (c *cache) bestFit(size uint64) (best *block) {
	c.probe.size = size
	c.free.AscendGreaterOrEqual(&c.probe, func(b *block) bool {
		if best != nil && b.reach() >= best.reach() {
			return false
		}
		best = b
		return b.reach() > b.size
	})
	return best
}

// release gives up every segment that is wholly free, or every such page of an expandable one, and returns their size.
func (c *cache) release() (bytes uint64) {
	var candidates []*block
	c.probe.size = driverPage
	c.free.AscendGreaterOrEqual(&c.probe, func(b *block) bool {
		candidates = append(candidates, b)
		return true
	})
	for _, b := range candidates {
		if c.unmapped != nil {
			bytes += c.unmap(b)
		} else if b.before == nil && b.after == nil {
			c.unlist(b)
			bytes += b.size
		}
	}
	return bytes
}
