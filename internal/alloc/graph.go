package alloc

import (
	"context"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

var errEvictableInGraph = invalid.Errorf("a graph's block cannot be evictable")

// A graph owns every page that its blocks have lain on, because each replay uses
// the addresses of the capture, whether or not those blocks are still live.
type graph struct {
	name   Graph
	homes  [3]*arena // each made at its first block
	arenas []*arena  // those that exist
}

// graphHome is the arena for a graph's block.
func (rs *ranges) graphHome(name Graph, size uint64) *arena {
	g := rs.graphs[name]
	if g == nil {
		g = &graph{name: name}
		rs.graphs[name] = g
	}
	home := &g.homes[bit(size > tinyBlock)+bit(size > mediumBlock)]
	if *home != nil {
		return *home
	}
	shape := arena{graph: g, reserved: true, nextRegion: 256 * units.MiB}
	if size > tinyBlock {
		shape.most, shape.nextRegion = large, 16*units.GiB
	}
	*home = rs.newArena(shape)
	// Its pages never leave the graph, so its blocks use each other's homes rather than take more.
	for _, other := range g.arenas {
		other.lodgings = append(other.lodgings, *home)
	}
	(*home).lodgings, g.arenas = slices.Clone(g.arenas), append(g.arenas, *home)
	return *home
}

// ReleaseGraph says that a graph's last replay has finished: the engine never
// hears of replays, so the caller must have waited. The graph's pages become
// cache as its blocks are freed. A graph that has no memory is ignored.
func (e *Engine) ReleaseGraph(device int, name Graph) error {
	return e.eachOpen(device, func(p *pool) error {
		if g := p.ranges.graphs[name]; g != nil {
			p.releaseGraph(g)
		}
		return nil
	})
}

func (p *pool) releaseGraph(g *graph) {
	if p.ranges.graphs[g.name] != g {
		return // another thread was first
	}
	p.record(Step{Kind: StepReleaseGraph, Graph: uint64(g.name)})
	delete(p.ranges.graphs, g.name)
	p.census.noteRelease(g)
	for _, a := range g.arenas {
		p.ranges.unreserve(a)
		for where := OnDevice; where <= OnHost; where++ {
			p.pages.counts[where].cached += a.free[where]
		}
	}
	p.wakeSleepers()
}

func (rs *ranges) unreserve(a *arena) {
	last := len(rs.reserved) - 1
	rs.reserved[a.position], rs.reserved[last].position = rs.reserved[last], a.position
	rs.reserved = slices.Delete(rs.reserved, last, last+1)
	a.reserved, rs.arenas = false, append(rs.arenas, a)
}

// settleGraphs is for the end of a capture, during which a graph's spans keep their streams.
func (rs *ranges) settleGraphs() {
	rs.unsettled = slices.DeleteFunc(rs.unsettled, func(a *arena) bool {
		if a.reserved {
			rs.settle(a)
		}
		a.unsettled = a.reserved && !a.mixed.empty()
		return !a.unsettled
	})
}

// AllocAt makes a block of free memory that r.Graph owns, at the given address,
// with its contents as they are. It is for a runtime that restores the state in
// which a capture left the graph's memory, and that has ordered its own work.
func (e *Engine) AllocAt(r Request, at Ptr) (block Block, err error) {
	err = e.withPool(r.Device, func(p *pool) error {
		if err := p.awaitMover(context.Background()); err != nil {
			return err
		}
		refusal := p.named(invalid.Errorf("%d bytes at %#x are not free memory of graph %d", r.Size, uint64(at), r.Graph))
		from := p.ranges.spanAt(at)
		if from == nil || r.Size == 0 || r.Size > from.region.size || at%alignment != 0 {
			return refusal
		}
		if g := from.region.arena.graph; g == nil || g != p.ranges.graphs[r.Graph] {
			return refusal
		}
		var b binding
		if err := p.bind(&r, &b); err != nil {
			return p.named(err)
		}
		from = p.ranges.spanAt(at) // binding a new stream may have merged spans
		end := at + Ptr(roundUp(r.Size, alignment))
		for s := from; ; s = s.next {
			if s == nil || (s.kind != deviceSpan && s.kind != hostSpan) {
				return refusal
			}
			if s.end() >= end {
				break
			}
		}
		block = p.commit(p.ranges.take(run{span: from, region: from.region, lo: at, hi: end}), &r, &b)
		return nil
	})
	return block, err
}

// dropEmptyGraphs gives back the addresses of released graphs that have no page left.
func (rs *ranges) dropEmptyGraphs() {
	rs.arenas = slices.DeleteFunc(rs.arenas, func(a *arena) bool {
		if a.graph == nil {
			return false
		}
		a.regions = slices.DeleteFunc(a.regions, func(r *region) bool {
			if r.first.kind != holeSpan || r.first.next != nil || rs.device.FreeAddresses(r.base, r.size) != nil {
				return false
			}
			a.holes.remove(r.first)
			rs.regions.Delete(r)
			return true
		})
		for len(a.regions) == 0 && len(a.seated) > 0 {
			a.unseat(a.seated[0])
		}
		return len(a.regions) == 0
	})
}
