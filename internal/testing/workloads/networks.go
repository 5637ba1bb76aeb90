package workloads

import (
	"math"
	"slices"
	"time"
)

// A layer is the sizes of its weight, and of its output at a full batch.
type layer struct{ weight, output uint64 }

// network has the shape of a transformer or of a convolutional net, scaled to those totals.
func (p *program) network(layers int, weights, outputs uint64) []layer {
	type shape struct{ weight, output float64 }
	shapes := make([]shape, layers)
	wide, transformer := oneOf(p, 2.6875, 3.5, 4), p.chance(0.6)
	for i := range shapes {
		stage := float64(4 * i / layers)
		if shapes[i] = (shape{math.Pow(4, stage), math.Pow(0.5, stage)}); transformer {
			shapes[i] = []shape{{3, 3}, {1, 1}, {wide, wide}, {wide, 1}}[i%4]
		}
	}
	if transformer {
		vocabulary := float64(p.between(4, 40))
		shapes[0].weight, shapes[layers-1] = vocabulary, shape{vocabulary, vocabulary}
	}
	var sum shape
	for _, s := range shapes {
		sum = shape{sum.weight + s.weight, sum.output + s.output}
	}
	net := make([]layer, layers)
	for i, s := range shapes {
		net[i] = layer{uint64(float64(weights) * s.weight / sum.weight), uint64(float64(outputs) * s.output / sum.output)}
	}
	p.note("%d layers, transformer %v", layers, transformer)
	return net
}

// load makes a weight and a bias for each layer. A staged load converts each from a copy twice as large.
func (p *program) load(net []layer, staged bool) (weights []block) {
	for _, l := range net {
		var copies []block
		if staged {
			copies = append(copies, p.alloc(2*l.weight))
		}
		weights = append(weights, p.alloc(l.weight), p.alloc(l.weight/1024))
		p.free(copies...)
	}
	return weights
}

// infer runs a batch of that share through the layers, keeping only the last output.
func (p *program) infer(net []layer, batch float64) block {
	x := p.alloc(share(net[0].output, batch/4))
	for _, l := range net {
		y := p.alloc(share(l.output, batch))
		p.free(x)
		x = y
	}
	return x
}

func share(size uint64, part float64) uint64 { return uint64(float64(size) * part) }

// training runs forward and backward passes, and an optimizer whose state appears in the first step.
func training(p *program, shapesVary bool) {
	states, weightShare := oneOf[uint64](p, 0, 1, 2, 2), oneOf(p, 0.05, 0.3, 0.6, 0.9)
	net := p.network(p.between(6, max(p.length/50, 6)), share(p.footprint, weightShare)/(2+states), share(p.footprint, 1-weightShare))
	keepsGradients, keepsLosses, workspaces := p.chance(0.3), p.chance(0.3), p.chance(0.5)
	p.note("%.0f%% weights and state, keeps gradients %v, keeps losses %v, workspaces %v", 100*weightShare, keepsGradients, keepsLosses, workspaces)
	p.maybeBusy()
	p.load(net, false)
	var gradients []block
	for step := 0; p.goesOn() || step < 3; step++ {
		batch := 1.0
		if shapesVary {
			batch = float64(p.between(8, 32)) / 32
		}
		workspace := func(i int) {
			if workspaces && i%3 == 0 {
				p.free(p.alloc(share(net[i].output, batch*1.5)))
			}
		}
		var saved []block
		for i, l := range net {
			saved = append(saved, p.alloc(share(l.output, batch)))
			workspace(i)
		}
		loss, flowing := p.scalar(), p.alloc(saved[len(saved)-1].bytes)
		for i, l := range slices.Backward(net) {
			next := p.alloc(saved[max(i-1, 0)].bytes)
			if gradient := p.alloc(l.weight); len(gradients) < len(net) {
				gradients = append(gradients, gradient)
			} else {
				p.free(gradient) // it was added to the one that is kept
			}
			workspace(i)
			p.free(flowing, saved[i])
			flowing = next
		}
		p.free(flowing)
		for _, l := range net {
			for range states {
				if step == 0 {
					p.alloc(l.weight)
				}
			}
			if states == 2 {
				p.free(p.alloc(l.weight))
			}
		}
		if !keepsGradients {
			p.free(gradients...)
			gradients = gradients[:0]
		}
		if !keepsLosses {
			p.free(loss)
		}
		p.sleep(50 * time.Millisecond)
	}
}

// serving keeps a cache for each request under way, which it makes among the temporaries of the request's prompt.
func serving(p *program) {
	weightShare, mostRequests := oneOf(p, 0.1, 0.5, 0.8), oneOf(p, 4, 16, 64)
	rest := share(p.footprint, 1-weightShare)
	net := p.network(p.between(4, 16), share(p.footprint, weightShare), rest/2)
	p.note("%.0f%% weights, up to %d requests", 100*weightShare, mostRequests)
	p.maybeBusy()
	p.load(net, p.chance(0.3))
	var requests [][]block
	for p.goesOn() {
		for len(requests) >= mostRequests || len(requests) > 0 && (p.chance(0.3) || !p.fits(rest/4)) {
			p.free(takeAny(p, &requests)...)
		}
		length := float64(p.logUniform(32, 2048)) / 2048
		var cache []block
		for piece := range slices.Chunk(net, 2) {
			output := p.infer(piece, length)
			cache = append(cache, p.alloc(share(rest, length*4/float64(mostRequests+8)/float64(len(net)))))
			p.free(output)
		}
		requests = append(requests, append(cache, p.scalar()))
		p.sleep(10 * time.Millisecond)
	}
}

// modelsInTurn loads and drops models of different shapes, a few at a time, as a notebook or a model server does.
func modelsInTurn(p *program) {
	atOnce, trims := p.between(1, 4), p.chance(0.3)
	p.note("%d at once, trims %v", atOnce, trims)
	p.maybeBusy()
	notes := len(p.notes)
	var loaded [][]block
	for p.goesOn() {
		if len(loaded) == atOnce {
			if p.free(takeAny(p, &loaded)...); trims {
				p.write("trim")
			}
		}
		size := p.scale(p.footprint/uint64(atOnce), 0.3, 0.9)
		net := p.network(p.between(6, 48), size, size/2)
		loaded = append(loaded, p.load(net, p.chance(0.3)))
		output := p.infer(net, 1)
		p.alloc(output.bytes / 256) // a result that is kept for good
		p.free(output)
		p.sleep(time.Second)
	}
	p.notes = p.notes[:notes] // one for each model would be too many
}
