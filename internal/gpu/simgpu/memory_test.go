package simgpu_test

import (
	"slices"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

// back puts new pages of the given numbers of granules under an address, one after another.
func (b *bench) back(at gpu.Ptr, granules ...uint64) (pages []gpu.Page) {
	for _, count := range granules {
		page, err := b.dev.CreatePage(count*pageSize, gpu.OnDevice)
		b.must(err)
		b.place(at, count, page)
		pages, at = append(pages, page), at+gpu.Ptr(count*pageSize)
	}
	return pages
}

func (b *bench) place(at gpu.Ptr, granules uint64, page gpu.Page) {
	b.must(b.dev.Map(at, granules*pageSize, page))
	b.must(b.dev.SetAccess(at, granules*pageSize))
}

func TestAPageOfAnySizeMapsAtAnyGranule(t *testing.T) {
	for granules := uint64(1); granules <= 8; granules++ {
		for offset := range gpu.Ptr(8) {
			b, size := newBench(t), granules*pageSize
			base, before := b.reserve(16*pageSize), b.DriverTime()
			at := base + offset*pageSize
			page, last := b.back(at, granules)[0], at+gpu.Ptr(size)-pageSize
			if cost := b.DriverTime() - before; cost != 47*time.Microsecond {
				t.Errorf("%d granules cost %v, and a card takes as long as for one", granules, cost)
			}
			if got := b.Backing(base, 16*pageSize); !slices.Equal(got, []simgpu.Extent{{At: at, Size: size, Page: page}}) {
				t.Errorf("%d granules at %d: %+v", granules, offset, got)
			}
			b.Work(1, last, pageSize, 0)
			b.Claim(2, at, size-pageSize)
			b.must(b.Err())
			b.Claim(2, last+pageSize-1, 1)
			b.wantViolation("without a wait")
			if b.dev.Map(last, pageSize, b.page) == nil || (granules > 1 && b.dev.Unmap(last, pageSize) == nil) {
				t.Errorf("the last of %d granules was mapped over, or unmapped alone", granules)
			}
			b.must(b.dev.Unmap(at, size))
			b.back(last, 1)
		}
	}
}

// A block lies on each of three granules. They are copied, and a kernel uses one before the copies take their place.
func TestAnOldCopyIsCaughtBetweenPagesOfDifferentSizes(t *testing.T) {
	for _, sizes := range [][2][]uint64{{{3}, {1, 1, 1}}, {{1, 1, 1}, {3}}, {{1, 2}, {2, 1}}} {
		for used := range 3 {
			b := newBench(t)
			home, window, program := b.reserve(4*pageSize)+pageSize, b.reserve(3*pageSize), b.Program()
			b.back(home, sizes[0]...)
			copies := b.back(window, sizes[1]...)
			blocks := []*simgpu.Block{program.Add(home, 1), program.Add(home+pageSize, 1), program.Add(home+2*pageSize, 1)}
			_, err := b.dev.Copy(window, home, 3*pageSize)
			b.must(err)
			program.Run(ms, ms, blocks[used])
			b.must(b.dev.Synchronize())
			for _, old := range b.Backing(home, 3*pageSize) {
				b.must(b.dev.Unmap(old.At, old.Size))
			}
			for i, granules := range sizes[1] {
				b.place(home, granules, copies[i])
				home += gpu.Ptr(granules * pageSize)
			}
			program.Run(2*ms, ms, blocks[(used+1)%3], blocks[(used+2)%3])
			b.clock.Advance(time.Second)
			b.must(b.Err())
			program.Run(ms, ms, blocks[used])
			b.wantViolation("copied before an earlier kernel")
		}
	}
}
