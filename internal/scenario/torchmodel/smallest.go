package torchmodel

import (
	"context"

	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// secondLooks is how many values below the first answer are tried too.
const secondLooks = 32

// SmallestRoom is the least that a card must have for the allocator if nothing is to be refused,
// or 0 if the options' own Room is too little.
func SmallestRoom(ctx context.Context, t *trace.Trace, options Options) (uint64, error) {
	return smallest(ctx, t, options, func(o *Options) *uint64 { return &o.mostHeld })
}

// SmallestLimit is the same for the program's own cap, which expandable segments reach sooner than the end of a card.
func SmallestLimit(ctx context.Context, t *trace.Trace, options Options) (uint64, error) {
	return smallest(ctx, t, options, func(o *Options) *uint64 { return &o.Limit })
}

// smallest searches for the least value of an option. Less can serve where more does not, since an early release changes
// where later blocks lie. So after a bisection it tries evenly spaced values below the answer, and bisects again under the lowest that serves.
func smallest(ctx context.Context, t *trace.Trace, options Options, bound func(*Options) *uint64) (uint64, error) {
	options.stopAtRefusal, options.Limit, options.LimitOf = true, 0, nil
	roomy, err := Play(ctx, t, options)
	if err != nil || roomy.Refused > 0 {
		return 0, err
	}
	serves := func(pages uint64) bool {
		var result Result
		if *bound(&options) = pages * driverPage; err == nil {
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
	enough := bisect(short, max(roomy.PeakHeld, roomy.peakChecked, driverPage)/driverPage)
	for stride := (enough-short)/secondLooks + 1; short+stride < enough; short += stride {
		if serves(short + stride) {
			enough = bisect(short, short+stride)
		}
	}
	return enough * driverPage, err
}
