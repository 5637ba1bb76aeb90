package simgpu

import (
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
		s.busyUntil(later(g.driver.clock.Elapsed(), d))
	}
}

func (g *GPU) claim(s *stream, at gpu.Ptr, size uint64) (reachable bool) {
	return g.walk(s, at, size, func(m *mapping, from, to uint64) {
		if other := m.page.uses.unordered(s, from, to); other != nil {
			g.violate("memory at %#x was given to %s without a wait for the work on %s that uses it",
				m.at+gpu.Ptr(from), s.name, other.name)
		}
	})
}

func (g *GPU) occupy(s *stream, at gpu.Ptr, size uint64) {
	g.walk(s, at, size, func(m *mapping, from, to uint64) {
		m.users = m.users.and(s)
		m.page.uses.add(s, from, to)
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
