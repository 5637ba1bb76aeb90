package workloads

import "github.com/gpupolicy/gpupolicy/internal/base/units"

// chain makes that many temporaries, with a few live at a time, and returns the last block.
func (p *program) chain(size sizes, temporaries int) block {
	var live []block
	for range temporaries {
		if live = append(live, p.alloc(size())); len(live) > 3 {
			p.free(takeAny(p, &live))
		}
	}
	output := p.alloc(size())
	p.free(live...)
	return output
}

// smallGraphs captures many graphs of a few blocks, each with a pool of its own or in a few shared ones.
func smallGraphs(p *program) {
	graphs, perPool := p.between(p.length/120, p.length/12), oneOf(p, 1, 1, 1, 8, 1000)
	size, name := p.sizesWithin(0, min(max(p.footprint/uint64(4*graphs), 2*units.MiB), 32*units.MiB))
	temporaries := oneOf(p, 0, 1, 4)
	p.note("%d graphs, %d to a pool, %d temporaries each, sizes %s", graphs, min(perPool, graphs), temporaries, name)
	var pool int
	for i := range graphs {
		if i%perPool == 0 {
			pool = p.newGraph()
		}
		p.alloc(size()) // its input
		p.capture(pool, func() { p.chain(size, temporaries) })
	}
}

// largeGraphs captures a model at several batch sizes, each after a run to warm up, and then serves other sizes without graphs.
func largeGraphs(p *program) {
	graphs, shared, largestFirst, trims := p.between(2, 12), p.chance(0.5), p.chance(0.5), p.chance(0.5)
	weights := share(p.footprint, oneOf(p, 0.1, 0.5, 0.8))
	net := p.network(p.between(6, max(p.length/graphs/8, 6)), weights, (p.footprint-weights)/2)
	p.note("%d graphs, one pool %v, largest first %v, trims %v", graphs, shared, largestFirst, trims)
	p.maybeBusy()
	p.load(net, false)
	pool := p.newGraph()
	for i := range graphs {
		batch := float64(i+1) / float64(graphs)
		if largestFirst {
			batch = float64(graphs-i) / float64(graphs)
		}
		if !shared {
			pool = p.newGraph()
		}
		if p.free(p.infer(net, batch)); trims {
			p.write("trim")
		}
		p.capture(pool, func() { p.infer(net, batch) })
	}
	for range 4 {
		p.free(p.infer(net, 0.1+p.Float64()))
	}
}

// graphChurn keeps a few graphs, and releases one to capture another, between ordinary requests. Some outputs outlive their graph.
func graphChurn(p *program) {
	most, outliving := p.between(1, 12), oneOf(p, 0, 0, 0.3)
	p.note("%d graphs at a time, %.0f%% of outputs outlive theirs", most, 100*outliving)
	p.maybeBusy()
	ordinary := p.someSizes()
	captured, name := p.sizesWithin(0, p.footprint/uint64(6*most))
	p.note("in graphs %s", name)
	type graph struct {
		pool   int
		output block
	}
	var graphs []graph
	var orphans []block
	for p.goesOn() {
		if len(graphs) == most {
			old := takeAny(p, &graphs)
			if p.chance(outliving) {
				orphans = append(orphans, old.output)
			} else {
				p.free(old.output)
			}
			p.write("release graph=%d", old.pool)
		}
		if len(orphans) > most {
			p.free(takeAny(p, &orphans))
		}
		g := graph{pool: p.newGraph()}
		p.capture(g.pool, func() { g.output = p.chain(captured, p.between(1, 20)) })
		graphs = append(graphs, g)
		p.free(p.chain(ordinary, p.between(0, 10)))
	}
}
