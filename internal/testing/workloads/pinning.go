package workloads

import "github.com/gpupolicy/gpupolicy/internal/base/units"

// These kinds leave long-lived blocks spread over memory that is otherwise free, and then ask for blocks too large for the gaps.

// interleaved fills the footprint with temporaries, and keeps a result from after each few. Every round has larger temporaries.
func interleaved(p *program) {
	rounds, every := p.between(2, 4), oneOf(p, 1, 1, 2, 5)
	temporary := max(p.footprint/uint64(p.between(p.length/100, p.length/8)), 64*units.KiB)
	result, name := p.sizesWithin(temporary/64, temporary/2)
	spread, growth, lasts := oneOf(p, 0, 0.1, 0.5), oneOf(p, 1.2, 2, 5, 20), p.chance(0.5)
	p.note("temporaries from %s ±%.0f%% that grow %v times, results %s after every %d, kept for good %v", units.Size(temporary), 100*spread, growth, name, every, lasts)
	p.maybeBusy()
	var earlier []block
	for range rounds {
		var passing, results []block
		for len(passing) < p.length/6 && p.fits(temporary) {
			if passing = append(passing, p.alloc(p.scale(temporary, 1-spread, 1+spread))); len(passing)%every == 0 {
				results = append(results, p.alloc(result()))
			}
		}
		if p.free(passing...); !lasts {
			p.free(earlier...)
		}
		earlier, temporary = results, min(share(temporary, growth), p.footprint/4)
	}
}

// thinned fills the footprint with like blocks, keeps a few, and fills it again with larger ones.
func thinned(p *program) {
	keptShare, regular := oneOf(p, 0.02, 0.1, 0.25, 0.5), p.chance(0.5)
	p.note("keeps %.0f%%, at regular steps %v", 100*keptShare, regular)
	p.maybeBusy()
	most := p.length / 3
	usual := p.footprint / uint64(p.between(most/4, most))
	for _, size := range []uint64{usual, p.logUniform(2*usual, p.footprint/8), p.logUniform(p.footprint/16, p.footprint/3)} {
		spread := oneOf(p, 1, 2.0, 4)
		p.note("about %s within %v times", units.Size(size), spread)
		var made []block
		for len(made) < most && p.fits(size) {
			made = append(made, p.alloc(p.logUniform(share(size, 1/spread), share(size, spread))))
		}
		for i, b := range made {
			if regular && i%int(1/keptShare) != 0 || !regular && !p.chance(keptShare) {
				p.free(b)
			}
		}
	}
}

// adapters fine-tunes beside frozen weights. What lasts from step to step is small, and first appears among the activations.
func adapters(p *program) {
	weights := share(p.footprint, oneOf(p, 0.05, 0.3, 0.6))
	net := p.network(p.between(p.length/100, p.length/24), weights, p.footprint-weights)
	adapter := p.logUniform(64*units.KiB, max(p.footprint/uint64(8*len(net)), 128*units.KiB))
	lengthens, inForward := p.chance(0.5), p.chance(0.5)
	p.note("adapters of %s, batches lengthen %v, state made in the forward pass %v", units.Size(adapter), lengthens, inForward)
	p.maybeBusy()
	p.load(net, false)
	steps := max(p.length/len(net)/6, 3)
	var last []block
	for step := range steps {
		batch := 0.25 + 0.75*p.Float64()
		if lengthens {
			batch = 0.5 + 0.5*float64(step)/float64(steps-1)
		}
		var saved, lasting []block
		for _, l := range net {
			if saved = append(saved, p.alloc(share(l.output, batch))); inForward {
				lasting = append(lasting, p.alloc(adapter))
			}
		}
		for len(saved) > 0 {
			activation := takeLast(&saved)
			gradient := p.alloc(activation.bytes)
			if !inForward {
				lasting = append(lasting, p.alloc(adapter))
			}
			p.free(gradient, activation)
		}
		p.free(last...)
		last = lasting
	}
}
