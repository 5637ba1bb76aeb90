package workloads

import "time"

// manyStreams has blocks of random lifetimes on streams that are still busy at each free.
func manyStreams(p *program) {
	streams, stay, rests := oneOf(p, 2, 4, 8, 16, 32), oneOf(p, 0, 0, 0.9, 0.99), p.chance(0.5)
	p.note("%d streams, %.0f%% of requests on the last one's, rests %v", streams, 100*stay, rests)
	p.alwaysBusy()
	p.churn(p.IntN, func() {
		if !p.chance(stay) {
			p.stream = p.IntN(streams)
		}
		if rests && p.chance(0.05) {
			p.sleep(10 * p.busy)
		}
	})
}

// handoff makes batches on side streams, some way ahead of the main stream, which uses them.
func handoff(p *program) {
	producers, ahead, pace := oneOf(p, 1, 2, 4, 8), p.between(1, 8), oneOf[time.Duration](p, 0, 1, 8)
	p.note("%d producers, %d batches ahead, pace %d", producers, ahead, pace)
	p.alwaysBusy()
	batch, work := p.someSizes(), p.someSizes()
	var ready, saved []block
	for p.goesOn() {
		p.stream = 1 + p.IntN(producers)
		raw := p.alloc(batch())
		ready = append(ready, p.alloc(p.scale(raw.bytes, 0.25, 1)))
		p.free(raw)
		for p.stream = 0; len(ready) > ahead || len(ready) > 0 && !p.fits(p.footprint/2); {
			b := takeAt(&ready, 0)
			p.use(b, 0)
			for range p.between(1, 12) {
				if s := work(); p.fits(s) {
					saved = append(saved, p.alloc(s))
				}
			}
			for len(saved) > 0 {
				p.free(takeLast(&saved))
			}
			p.free(b)
		}
		if pace > 0 {
			p.sleep(pace * p.busy)
		}
	}
}
