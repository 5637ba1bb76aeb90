package simgpu

import (
	"slices"
	"sort"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// Claim says that a stream starts to use a range, as after an Alloc or a Pin. It
// is a violation if a kernel could not reach the range, or if another stream's
// work on the same physical bytes, through any address, may still be running
// when this stream's next work starts.
func (g *GPU) Claim(stream gpu.Stream, at gpu.Ptr, size uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.claim(g.stream(stream), at, size)
}

// Work says that work queued on a stream uses a range until d from now, as
// before a Free or an Unpin. Several streams may work on one range: ordering
// them is the program's business. Work that goes into a graph does not run.
func (g *GPU) Work(stream gpu.Stream, at gpu.Ptr, size uint64, d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.stream(stream)
	if s.capturing {
		g.walk(s, at, size, func(*mapping, uint64, uint64) {})
		return
	}
	g.occupy(s, at, size)
	if d > 0 {
		s.idleAt = max(s.idleAt, later(g.driver.clock.Elapsed(), d))
	}
}

func (g *GPU) claim(s *stream, at gpu.Ptr, size uint64) (reachable bool) {
	return g.walk(s, at, size, func(m *mapping, from, to uint64) {
		if other := m.page.unorderedUser(s, from, to); other != nil {
			g.violate("memory at %#x was given to %s without a wait for the work on %s that uses it",
				m.at+gpu.Ptr(from), s.name, other.name)
		}
	})
}

func (g *GPU) occupy(s *stream, at gpu.Ptr, size uint64) {
	g.walk(s, at, size, func(m *mapping, from, to uint64) {
		m.occupy(s)
		m.page.usesOf(s).add(span{from, to, s.batch})
	})
}

// walk visits the pages under a range with the offsets that it covers in each.
func (g *GPU) walk(s *stream, at gpu.Ptr, size uint64, visit func(m *mapping, from, to uint64)) (reachable bool) {
	for size > 0 {
		m := g.mappingAt(at)
		if m == nil {
			g.violate("%s uses %#x, where no page is mapped", s.name, at)
			return false
		}
		if !m.accessible {
			g.violate("%s uses %#x, which was mapped without SetAccess", s.name, at)
			return false
		}
		from := uint64(at - m.at)
		length := min(size, m.page.size-from)
		visit(m, from, from+length)
		at, size = m.end(), size-length
	}
	return true
}

func (m *mapping) occupy(s *stream) {
	for i := range m.uses {
		if m.uses[i].stream == s {
			m.uses[i].number = s.batch
			return
		}
	}
	m.uses = append(slices.DeleteFunc(m.uses, batch.seenDone), batch{s, s.batch})
}

// A span is the bytes [from, to) of a page, with the latest batch that uses them.
type span struct{ from, to, batch uint64 }

// streamUses is one stream's use of one page. New spans replace old ones and
// merge with their like, so its size is bounded by the page's, not by the run's.
type streamUses struct {
	latest batch
	spans  []span // in order, disjoint
}

func (p *page) usesOf(s *stream) *streamUses {
	for i := range p.uses {
		if p.uses[i].latest.stream == s {
			return &p.uses[i]
		}
	}
	p.uses = slices.DeleteFunc(p.uses, func(u streamUses) bool { return u.latest.seenDone() })
	p.uses = append(p.uses, streamUses{latest: batch{stream: s}})
	return &p.uses[len(p.uses)-1]
}

// firstEndingAfter is the index of the first span that reaches past an offset.
func (u *streamUses) firstEndingAfter(offset uint64) int {
	return sort.Search(len(u.spans), func(i int) bool { return u.spans[i].to > offset })
}

func (u *streamUses) add(fresh span) {
	if u.latest.seenDone() {
		u.spans = u.spans[:0]
	}
	u.latest.number = fresh.batch

	// spans[first:end] overlap or touch the fresh one.
	first := u.firstEndingAfter(max(fresh.from, 1) - 1)
	end := first
	for end < len(u.spans) && u.spans[end].from <= fresh.to {
		end++
	}
	pieces := [3]span{1: fresh}
	low, high := 1, 2
	if first < end {
		if left := u.spans[first]; left.batch == fresh.batch {
			pieces[1].from = min(left.from, fresh.from)
		} else if left.from < fresh.from {
			pieces[0], low = span{left.from, fresh.from, left.batch}, 0
		}
		if right := u.spans[end-1]; right.batch == fresh.batch {
			pieces[1].to = max(right.to, fresh.to)
		} else if right.to > fresh.to {
			pieces[2], high = span{fresh.to, right.to, right.batch}, 3
		}
	}
	u.spans = slices.Replace(u.spans, first, end, pieces[low:high]...)
}

// unorderedUser finds a stream whose work on [from, to) may still run when new
// work on s starts. A nil s is the CPU.
func (p *page) unorderedUser(s *stream, from, to uint64) *stream {
	for i := range p.uses {
		u := &p.uses[i]
		if u.latest.precedes(s) {
			continue
		}
		for _, used := range u.spans[u.firstEndingAfter(from):] {
			if used.from >= to {
				break
			}
			if !(batch{u.latest.stream, used.batch}).precedes(s) {
				return u.latest.stream
			}
		}
	}
	return nil
}
