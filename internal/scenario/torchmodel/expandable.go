package torchmodel

func (c *cache) page() uint64 {
	if c.small {
		return smallSegment
	}
	return largeSegment
}

// expand maps the pages that a request lacks, and returns the free block that then holds it, or nil.
func (a *allocator) expand(c *cache, size uint64) *block {
	b := c.lowestOpening(size)
	if b == nil || !a.take(c, c.missing(b, size)) {
		return nil
	}
	if b.state == unmapped {
		b = c.mapStart(b, size)
	}
	for b.size < size {
		b = c.mapStart(b.after, size-b.size)
	}
	return b
}

// lowestOpening is the first block of the lowest run of free and unmapped ones that is that long.
func (c *cache) lowestOpening(size uint64) (first *block) {
	var searched uint64 // up to this address
	c.unmapped.Ascend(func(b *block) bool {
		if b.address < searched {
			return true
		}
		if b.before.is(free) {
			b = b.before
		}
		for next := b; next != nil && next.state != inUse; next = next.after {
			if searched = next.address + next.size; searched-b.address >= size {
				first = b
				return false
			}
		}
		return true
	})
	return first
}

// missing is the memory to be mapped for a request that begins at a block.
func (c *cache) missing(b *block, size uint64) (bytes uint64) {
	for end := roundUp(b.address+size, c.page()); b != nil && b.address < end; b = b.after {
		if b.state == unmapped {
			bytes += min(b.size, end-b.address)
		}
	}
	return bytes
}

// mapStart maps up to that much of an unmapped block, in whole pages, and returns the free block that they join.
func (c *cache) mapStart(b *block, size uint64) *block {
	c.unlist(b)
	if size = roundUp(size, c.page()); size < b.size {
		c.list(b.split(size))
	}
	return c.settle(b, free)
}

// unmap gives up the whole pages of a free block, and returns their size.
func (c *cache) unmap(b *block) uint64 {
	start, end := roundUp(b.address, c.page()), (b.address+b.size)/c.page()*c.page()
	if start >= end {
		return 0
	}
	c.unlist(b)
	if head := b; start > head.address {
		b = head.split(start - head.address)
		c.list(head)
	}
	if end-start < b.size {
		c.list(b.split(end - start))
	}
	c.settle(b, unmapped)
	return end - start
}
