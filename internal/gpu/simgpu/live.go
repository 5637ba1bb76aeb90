package simgpu

import (
	"iter"

	"github.com/google/btree"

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
	gpu      *GPU
	blocks   map[gpu.Ptr]int                 // how many lie on each granule
	named    map[gpu.Ptr]map[*Block]struct{} // those of them that a kernel has named
	latest   use                             // by a kernel that names nothing
	suspects *btree.BTreeG[suspect]          // by address
}

// A suspect is a granule that may be out of a kernel's reach, or that has old bytes.
type suspect struct {
	at  gpu.Ptr
	old bool
}

// contents says that a granule of a page has the bytes that lay at an address once so many kernels were launched.
type contents struct {
	of       gpu.Ptr
	launched uint64
}

// contentsAt is for the granule of the page that lies under an address.
func (m *mapping) contentsAt(at gpu.Ptr) *contents {
	if m.page.has == nil {
		m.page.has = make([]contents, m.page.size/granule)
	}
	return &m.page.has[(at-m.at)/granule]
}

func newLiveMemory(g *GPU) liveMemory {
	return liveMemory{
		gpu: g, blocks: map[gpu.Ptr]int{}, named: map[gpu.Ptr]map[*Block]struct{}{},
		suspects: btree.NewG(treeDegree, func(a, b suspect) bool { return a.at < b.at }),
	}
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
			p.memory.suspect(at, false)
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
	for at := range granules(b.at, b.end) {
		delete(p.memory.named[at], b)
		if p.memory.blocks[at]--; p.memory.blocks[at] == 0 {
			delete(p.memory.blocks, at)
			delete(p.memory.named, at)
			p.memory.suspects.Delete(suspect{at: at})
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
		for at := range granules(b.at, b.end) {
			if l.named[at] == nil {
				l.named[at] = map[*Block]struct{}{}
			}
			l.named[at][b] = struct{}{}
		}
	}
	b.latest = by
	l.checkSuspects(b.at&^(granule-1), b.end)
}

// checkSuspects reports the lowest address in a range that a kernel must not use.
func (l *liveMemory) checkSuspects(from, end gpu.Ptr) {
	var cleared []suspect
	l.suspects.AscendRange(suspect{at: from}, suspect{at: end}, func(s suspect) (more bool) {
		switch {
		case !l.reachable(s.at):
			l.gpu.violate("a kernel uses %#x, where no page is mapped with access", s.at)
		case s.old:
			l.gpu.violate("a kernel uses %#x, whose page was copied before an earlier kernel used it", s.at)
		default:
			cleared, more = append(cleared, s), true
		}
		return more
	})
	for _, s := range cleared {
		l.suspects.Delete(s)
	}
}

// latestUse is the last kernel that may have used a range, or zero. It reports whether any block lies there.
func (l *liveMemory) latestUse(from, end gpu.Ptr) (latest use, live bool) {
	latest = l.latest
	for at := range granules(from, end) {
		live = live || l.blocks[at] > 0
		for b := range l.named[at] {
			if b.at < end && from < b.end && b.latest.kernel > latest.kernel {
				latest = b.latest
			}
		}
	}
	if !live {
		return use{}, false
	}
	return latest, true
}

// suspect marks a granule, if it has blocks.
func (l *liveMemory) suspect(at gpu.Ptr, old bool) {
	if l.blocks[at] > 0 {
		l.suspects.ReplaceOrInsert(suspect{at, old})
	}
}

// The device tells the Program, which may be nil, of each change below.

func (p *Program) mapped(m *mapping) {
	if p == nil {
		return
	}
	for at := range granules(m.at, m.end()) {
		has := m.contentsAt(at)
		latest, _ := p.memory.latestUse(at, at+granule)
		p.memory.suspect(at, has.of == at && has.launched < latest.kernel)
	}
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
		for at := range granules(m.at, m.end()) {
			*m.contentsAt(at) = contents{at, p.launched}
			p.memory.suspect(at, false)
		}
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
	p.gpu.walk(p.gpu.copier, to, size, func(m *mapping, first, end uint64) {
		// By granule, since the two sides may have pages of different sizes.
		for at := range granules(m.at+gpu.Ptr(first), m.at+gpu.Ptr(end)) {
			source, has := (from+max(at, to)-to)&^(granule-1), m.contentsAt(at)
			if *has = *p.gpu.mappingAt(source).contentsAt(source); live {
				*has = contents{source, p.launched}
			}
		}
		p.mapped(m) // it may be under the block's address already
	})
}
