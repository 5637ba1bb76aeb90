package torchmodel

import (
	"context"

	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// secondLooks is how many rooms below the first answer are tried too.
const secondLooks = 32

// SmallestRoom searches for the least Options.Room in which nothing is refused, from the options' own down.
// It returns 0 if that is too little. The allocator does no worse on a full card than under a cap of the same size.
//
// Less room can serve where more does not, since an early release changes where later blocks lie.
// So after a bisection it tries evenly spaced rooms below the answer, and bisects again under the lowest that serves.
func SmallestRoom(ctx context.Context, t *trace.Trace, options Options) (uint64, error) {
	options.stopAtRefusal = true
	roomy, err := Play(ctx, t, options)
	if err != nil || roomy.Refused > 0 {
		return 0, err
	}
	serves := func(pages uint64) bool {
		var result Result
		if options.Room = pages * driverPage; err == nil {
			result, err = Play(ctx, t, options)
		}
		return result.Refused == 0
	}
	bisect := func(short, enough uint64) uint64 {
		for enough-short > 1 {
			if middle := (short + enough) / 2; serves(middle) {
				enough = middle
			} else {
				short = middle
			}
		}
		return enough
	}
	short := (max(roomy.PeakLive, 1) - 1) / driverPage
	enough := bisect(short, max(roomy.PeakHeld/driverPage, 1))
	for stride := (enough-short)/secondLooks + 1; short+stride < enough; short += stride {
		if serves(short + stride) {
			enough = bisect(short, short+stride)
		}
	}
	return enough * driverPage, err
}
