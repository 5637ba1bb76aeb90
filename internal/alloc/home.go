package alloc

import (
	"math/bits"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

const (
	// tinyBlock is the largest block that lies on small pages alone.
	tinyBlock   = 1 * units.MiB
	mediumBlock = 8 * units.MiB
)

// These are sums of powers of two, as Plan.Homes is.
const (
	plainHomes    = 128*units.KiB + tinyBlock + mediumBlock
	possibleHomes = 8*units.GiB - 4*units.KiB
)

// homes are the arenas of the ordinary blocks. Blocks of like size keep together, so that a small one which
// lasts does not pin the page of a large one which does not. The pool's lock guards them.
type homes struct {
	// Both are by order: n stands for the sizes above 2ⁿ⁻¹, up to 2ⁿ.
	of   [65]*arena
	upTo [65]*arena // by their largest blocks, also those that an earlier plan had
	all  []*arena   // the same, the largest first
}

func orderOf(size uint64) int { return bits.Len64(size - 1) }

func (rs *ranges) homeOf(size uint64) *arena { return rs.homes.of[orderOf(size)] }

func (rs *ranges) largestHome() *arena { return rs.homes.of[64] }

// partHomes sets the bounds between homes. Blocks stay where they are.
func (rs *ranges) partHomes(bounds uint64) {
	h := &rs.homes
	if bounds &= possibleHomes; bounds == 0 {
		bounds = plainHomes
	}
	var home *arena
	for order := 64; order >= 0; order-- {
		if order == 64 || bounds>>order&1 == 1 {
			if h.upTo[order] == nil {
				shape := arena{nextRegion: rs.info.Total}
				if order > orderOf(tinyBlock) {
					shape.most, shape.ownEdges = large, true
				}
				if order == 64 {
					shape.nextRegion *= 4
				}
				h.upTo[order] = rs.newArena(shape)
			}
			home = h.upTo[order]
		}
		h.of[order] = home
	}
	h.all = nil
	for _, a := range h.upTo {
		if a != nil {
			a.lodgings, h.all = h.all, append([]*arena{a}, h.all...)
		}
	}
}
