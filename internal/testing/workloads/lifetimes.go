package workloads

import (
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// stack frees the newest block first, as nested calls do.
func stack(p *program) {
	size := p.someSizes()
	p.maybeBusy()
	var live []block
	for p.goesOn() {
		for range p.between(1, p.length/6) {
			if s := size(); p.fits(s) {
				live = append(live, p.alloc(s))
			}
		}
		for range p.between(1, len(live)) {
			p.free(takeLast(&live))
		}
	}
}

// churn keeps the footprint, or a number of blocks, full. Victim says which of n blocks, oldest first, makes way.
func (p *program) churn(victim func(n int) int, before func()) {
	size, most := p.someSizes(), p.between(p.length/40, p.length/4)
	var live []block
	for p.goesOn() {
		s := size()
		for len(live) >= most || !p.fits(s) {
			p.free(takeAt(&live, victim(len(live))))
		}
		before()
		live = append(live, p.alloc(s))
	}
}

// queue frees the oldest block first, as a window over a data set does.
func queue(p *program) {
	p.maybeBusy()
	p.churn(func(int) int { return 0 }, func() {})
}

func randomLifetimes(p *program) {
	p.maybeBusy()
	p.churn(p.IntN, func() {})
}

// survivors keeps a result from among each round's temporaries. Later rounds may have larger temporaries.
func survivors(p *program) {
	rounds := p.between(2, 5)
	temporaries, share := oneOf(p, 1, 3, 10, 100), oneOf(p, 0.1, 0.3, 1)
	result, name := p.sizesWithin(0, p.footprint/64)
	p.note("results %s, up to %d temporaries at a time", name, temporaries)
	p.maybeBusy()
	var kept, passing []block
	var keptBytes uint64
	for round := 1; round <= rounds; round++ {
		temporary := p.someSizes()
		for p.lines < p.length*round/rounds {
			s := temporary()
			if len(passing) >= temporaries || !p.fits(s) {
				p.free(passing...)
				passing = passing[:0]
			}
			if passing = append(passing, p.alloc(s)); p.chance(share) {
				kept = append(kept, p.alloc(result()))
				keptBytes += kept[len(kept)-1].bytes
			}
			for keptBytes > p.footprint/2 {
				old := takeAny(p, &kept)
				keptBytes -= old.bytes
				p.free(old)
			}
		}
	}
	p.free(passing...)
	p.alloc((p.footprint - keptBytes) / uint64(p.between(1, 4)))
}

// growing replaces each of some buffers by a longer one, as concatenation onto a KV cache does.
func growing(p *program) {
	buffers, growth := oneOf(p, 1, 4, 16, 48), oneOf(p, "by a step", "by a step", "by half", "twofold")
	p.note("%d buffers that grow %s", buffers, growth)
	p.maybeBusy()
	for p.goesOn() {
		last := p.scale(p.footprint/uint64(buffers+1), 0.4, 1)
		size := p.logUniform(last/64, last/2)
		step := (last-size)/uint64(p.between(4, max(p.length/buffers/6, 4))) + 1
		live := make([]block, buffers)
		for i := range live {
			live[i] = p.alloc(size)
		}
		for {
			if size += map[string]uint64{"by a step": step, "by half": size / 2, "twofold": size}[growth]; size > last {
				break
			}
			for i, old := range live {
				piece := p.alloc(size - old.bytes)
				live[i] = p.alloc(size)
				p.free(old, piece)
			}
		}
		p.free(live...)
	}
}

// mostInPhase bounds the blocks of a phase, each of which takes the simulator's time.
const mostInPhase = 1000

// phases fills the footprint with blocks of one mixture, drops all or nearly all of them, and goes on to another.
// The phases take those streams in turn.
func phases(p *program, streams int) {
	mixtures := []sizes{p.someSizes(), p.someSizes(), p.someSizes()}[:p.between(2, 3)]
	lingering, pause := oneOf(p, 0, 0, 0.02, 0.2), oneOf(p, 0, 0, time.Second)
	count := oneOf(p, 1, 1, 16)
	p.note("%.0f%% linger for a phase, pauses of %v, runs of up to %d, %d streams", 100*lingering, pause, count, streams)
	p.maybeBusy()
	var lingerers []block
	for phase, blocks := 0, 0; blocks < p.length || phase < 2*len(mixtures); phase++ {
		p.stream = phase % streams
		var made []block
		for inPhase := 0; inPhase < mostInPhase && len(made) < p.length/10; {
			size, n := mixtures[phase%len(mixtures)](), p.between(1, count)
			if !p.fits(size * uint64(n)) {
				if n = 1; !p.fits(size) {
					break
				}
			}
			made = append(made, p.allocMany(size, n))
			inPhase, blocks = inPhase+n, blocks+2*n
		}
		p.free(lingerers...)
		lingerers = lingerers[:0]
		for _, b := range made {
			if p.chance(lingering) {
				lingerers = append(lingerers, b)
			} else {
				p.free(b)
			}
		}
		if pause > 0 {
			p.sleep(pause)
		}
	}
}

// scalar is a loss, a norm or an index.
func (p *program) scalar() block { return p.alloc(p.logUniform(4, 4*units.KiB)) }
