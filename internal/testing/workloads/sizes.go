package workloads

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

type band struct {
	name        string
	least, most uint64
}

var bands = []band{
	{"tiny", 4, 64 * units.KiB},
	{"small", 64 * units.KiB, units.MiB},
	{"about 1 MiB", 512 * units.KiB, 2 * units.MiB},
	{"a few MiB", units.MiB, 10 * units.MiB},
	{"tens of MiB", 10 * units.MiB, 100 * units.MiB},
	{"hundreds of MiB", 100 * units.MiB, units.GiB},
	{"GiB", units.GiB, 4 * units.GiB},
	{"2 to 32 MiB", 2 * units.MiB, 32 * units.MiB},
	{"any size", 512, 4 * units.GiB},
	{"any large size", units.MiB, 4 * units.GiB},
}

// sizes draws the size of one request after another.
type sizes func() uint64

// someSizes picks a mixture, of which no block is larger than a quarter of the footprint.
func (p *program) someSizes() sizes {
	most := p.footprint / 4
	// Half of the time the first band is one that can fill the footprint with the blocks that a workload has.
	first, name := p.sizesWithin(oneOf(p, 0, p.footprint/200), most)
	if p.chance(0.5) {
		p.note("sizes %s", name)
		return first
	}
	second, other := p.sizesWithin(0, most)
	share := oneOf(p, 0.1, 0.5, 0.9)
	p.note("sizes %s and %.0f%% %s", name, 100*share, other)
	return func() uint64 {
		if p.chance(share) {
			return second()
		}
		return first()
	}
}

// sizesWithin picks a band that reaches into those bounds, and a way to draw from it.
func (p *program) sizesWithin(least, most uint64) (sizes, string) {
	b := oneOf(p, slices.DeleteFunc(slices.Clone(bands), func(b band) bool { return b.most <= least || b.least >= max(most, 8) })...)
	draw := func() uint64 { return p.logUniform(b.least, max(min(b.most, most), b.least)) }
	powerOfTwo := func() uint64 { return 1 << (bits.Len64(draw()) - 1) }
	switch p.IntN(6) {
	case 0:
		return powerOfTwo, b.name + " in powers of two"
	case 1:
		above := oneOf[uint64](p, 4, 512, 4096)
		return func() uint64 { return powerOfTwo() + above }, b.name + " just above powers of two"
	case 2, 3:
		few := make([]uint64, p.between(1, 6))
		for i := range few {
			few[i] = draw()
		}
		return func() uint64 { return oneOf(p, few...) }, fmt.Sprintf("%s in %d values", b.name, len(few))
	}
	return draw, b.name
}
