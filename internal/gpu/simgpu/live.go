package simgpu

import (
	"iter"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// A Block is a range that a Program's kernels may use.
type Block struct {
	at, end gpu.Ptr
	dropped bool
	latest  use // by a kernel that named it
}

// A use is a kernel, counted from 1, and the batch that it is part of.
type use struct {
	kernel uint64
	batch  batch
}

// liveMemory checks a Program's kernels against what the engine does to the pages under
// their blocks. The work falls to the calls that change a mapping, so a kernel walks no pages.
type liveMemory struct {
	gpu    *GPU
	blocks map[gpu.Ptr]int // how many lie on each granule
	named  map[*Block]struct{}
	latest use // by a kernel that names nothing
	// suspects are the granules that may be out of a kernel's reach. True marks one that has old bytes.
	suspects map[gpu.Ptr]bool
}

// contents says that a page has the bytes that lay at an address once so many kernels were launched.
type contents struct {
	of       gpu.Ptr
	launched uint64
}

func newLiveMemory(g *GPU) liveMemory {
	return liveMemory{gpu: g, blocks: map[gpu.Ptr]int{}, named: map[*Block]struct{}{}, suspects: map[gpu.Ptr]bool{}}
}

func granules(at, end gpu.Ptr) iter.Seq[gpu.Ptr] {
	return func(yield func(gpu.Ptr) bool) {
		for at &^= granule - 1; at < end && yield(at); {
			at += granule
		}
	}
}

// Add lets later kernels use a range.
func (p *Program) Add(at gpu.Ptr, size uint64) *Block {
	defer p.lock()()
	b := &Block{at: at, end: at + gpu.Ptr(size)}
	for at := range granules(b.at, b.end) {
		if p.memory.blocks[at]++; !p.memory.reachable(at) {
			p.memory.suspects[at] = false
		}
	}
	return b
}

// Drop undoes Add. A later kernel whose turn falls on the block uses nothing.
func (p *Program) Drop(b *Block) {
	defer p.lock()()
	if b.dropped {
		return
	}
	b.dropped = true
	delete(p.memory.named, b)
	for at := range granules(b.at, b.end) {
		if p.memory.blocks[at]--; p.memory.blocks[at] == 0 {
			delete(p.memory.blocks, at)
			delete(p.memory.suspects, at)
		}
	}
}

func (l *liveMemory) reachable(at gpu.Ptr) bool {
	m := l.gpu.mappings[at]
	return m != nil && m.accessible
}

func (l *liveMemory) useAll(by use) {
	l.latest = by
	l.checkSuspects(0, endAddress)
}

func (l *liveMemory) useBlock(b *Block, by use) {
	if b.dropped {
		return
	}
	if b.latest.kernel == 0 {
		l.named[b] = struct{}{}
	}
	if b.latest = by; len(l.suspects) > 0 {
		l.checkSuspects(b.at&^(granule-1), b.end)
	}
}

// checkSuspects reports the lowest address in a range that a kernel must not use.
func (l *liveMemory) checkSuspects(from, end gpu.Ptr) {
	lowest := end
	for at, old := range l.suspects {
		if !old && l.reachable(at) {
			delete(l.suspects, at)
		} else if at >= from {
			lowest = min(lowest, at)
		}
	}
	switch {
	case lowest == end:
	case l.reachable(lowest):
		l.gpu.violate("a kernel uses %#x, whose page was copied before an earlier kernel used it", lowest)
	default:
		l.gpu.violate("a kernel uses %#x, where no page is mapped with access", lowest)
	}
}

// latestUse is the last kernel that may have used a range, or zero. It reports whether any block lies there.
func (l *liveMemory) latestUse(from, end gpu.Ptr) (latest use, live bool) {
	for at := range granules(from, end) {
		live = live || l.blocks[at] > 0
	}
	if !live {
		return use{}, false
	}
	latest = l.latest
	for b := range l.named {
		if b.at < end && from < b.end && b.latest.kernel > latest.kernel {
			latest = b.latest
		}
	}
	return latest, true
}

// suspect marks the granules of a range that have blocks.
func (l *liveMemory) suspect(from, end gpu.Ptr, old bool) {
	for at := range granules(from, end) {
		if l.blocks[at] > 0 {
			l.suspects[at] = old
		}
	}
}

// The device tells the Program, which may be nil, of each change below.

func (p *Program) mapped(m *mapping) {
	if p == nil {
		return
	}
	has := m.page.has
	latest, _ := p.memory.latestUse(m.at, m.end())
	p.memory.suspect(m.at, m.end(), has.of == m.at && has.launched < latest.kernel)
}

func (p *Program) unmapped(m *mapping) {
	if p == nil {
		return
	}
	latest, live := p.memory.latestUse(m.at, m.end())
	if latest.kernel > 0 && !latest.batch.seenDone() {
		p.gpu.violate("the page at %#x was unmapped while a kernel uses it", m.at)
	}
	if live {
		m.page.has = contents{m.at, p.launched}
		p.memory.suspect(m.at, m.end(), false)
	}
}

func (p *Program) copied(to, from gpu.Ptr, size uint64) {
	if p == nil {
		return
	}
	latest, live := p.memory.latestUse(from, from+gpu.Ptr(size))
	if latest.kernel > 0 && !latest.batch.precedes(p.gpu.copier) {
		p.gpu.violate("memory at %#x was copied while a kernel uses it", from)
	}
	p.gpu.walk(p.gpu.copier, to, size, func(m *mapping, offset, _ uint64) {
		source := p.gpu.mappingAt(from + (m.at + gpu.Ptr(offset) - to))
		if m.page.has = source.page.has; live {
			m.page.has = contents{source.at, p.launched}
		}
		p.mapped(m) // it may be under the block's address already
	})
}
