// Package workloads makes seeded scenarios of many kinds, and finds the smallest limit
// that serves each under a policy and under the models of PyTorch's allocator.
package workloads

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// A Workload is the scenario of one seed.
type Workload struct {
	Seed uint64
	Kind string
	// About lists what the seed chose.
	About string
	steps []string
}

type kind struct {
	name  string
	write func(*program)
}

// plainKinds are those that a mixture is made of.
var plainKinds = []kind{
	{"stack", stack},
	{"queue", queue},
	{"random", randomLifetimes},
	{"survivors", survivors},
	{"growing", growing},
	{"training", func(p *program) { training(p, false) }},
	{"training-shapes", func(p *program) { training(p, true) }},
	{"serving", serving},
	{"models", modelsInTurn},
	{"streams", manyStreams},
	{"handoff", handoff},
	{"small-graphs", smallGraphs},
	{"large-graphs", largeGraphs},
	{"graph-churn", graphChurn},
	{"phases", func(p *program) { phases(p, 1) }},
	{"stream-phases", func(p *program) { phases(p, p.between(2, 8)) }},
	{"interleaved", interleaved},
	{"thinned", thinned},
	{"adapters", adapters},
}

var kinds = append([]kind{{"mixed", mixed}}, plainKinds...)

// Kinds lists the kinds of workload. The seeds go through them in turn.
func Kinds() (names []string) {
	for _, k := range kinds {
		names = append(names, k.name)
	}
	return names
}

// KindOf is the kind of a seed's workload.
func KindOf(seed uint64) string { return kinds[seed%uint64(len(kinds))].name }

const (
	leastFootprint = 32 * units.MiB
	mostFootprint  = 24 * units.GiB
	// usualSteps is about how long a workload is. It keeps a search for the smallest limit to a tenth of a second.
	usualSteps = 2400
)

// New makes the workload of a seed.
func New(seed uint64) Workload {
	k := kinds[seed%uint64(len(kinds))]
	p := &program{Rand: rand.New(rand.NewPCG(seed, 0)), length: usualSteps}
	// The larger of two draws, since the bound's 32 MiB forgives nearly anything in a small workload.
	p.footprint = max(p.logUniform(leastFootprint, mostFootprint), p.logUniform(leastFootprint, mostFootprint))
	p.note("aims at %s", units.Size(p.footprint))
	k.write(p)
	return Workload{seed, k.name, strings.Join(p.notes, ", "), p.steps}
}

// Scenario is the workload as a scenario file.
func (w Workload) Scenario() string {
	return fmt.Sprintf("# Generated from seed %d. %s: %s.\n%s", w.Seed, w.Kind, w.About, strings.Join(w.steps, ""))
}

// mixed runs two or three programs in one process, in turns of a few steps or of many.
func mixed(p *program) {
	parts := make([]*program, p.between(2, 3))
	ownStreams, turn := p.chance(0.5), oneOf(p, 1, 10, 100, 500)
	p.note("turns of up to %d steps, own streams %v", turn, ownStreams)
	for i := range parts {
		part := &program{Rand: p.Rand, footprint: p.footprint / uint64(len(parts)), length: p.length / len(parts), serial: (i + 1) * 1_000_000}
		if ownStreams {
			part.firstStream = i * 100
		}
		k := oneOf(p, plainKinds...)
		k.write(part)
		p.note("%s (%s)", k.name, strings.Join(part.notes, ", "))
		parts[i] = part
	}
	for len(parts) > 0 {
		i := p.IntN(len(parts))
		steps := min(p.between(1, turn), len(parts[i].steps))
		p.steps = append(p.steps, parts[i].steps[:steps]...)
		if parts[i].steps = parts[i].steps[steps:]; len(parts[i].steps) == 0 {
			takeAt(&parts, i)
		}
	}
}
