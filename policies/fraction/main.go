// Fraction takes a share of the card at first use, stays within it, and keeps it.
package main

import (
	"errors"
	"time"

	"github.com/gpupolicy/gpupolicy/policies/internal/patience"
	"github.com/gpupolicy/gpupolicy/sdk"
)

const (
	smallestPage = 2 * sdk.MiB
	largePage    = 16 * sdk.MiB
	// lookPeriod is how often a pool that lacks part of its share looks for room.
	lookPeriod = time.Second
)

var (
	fraction    = sdk.Share("fraction", "0.75", "the share of the card's total memory to stay within")
	size        = sdk.Size("size", "", "that amount as a size, in place of fraction")
	preallocate = sdk.Bool("preallocate", "true", "take all of it at first use")
)

func init() {
	sdk.Register(sdk.Policy{
		Name:     "fraction",
		Help:     "preallocate: takes a share of the card at first use, stays within it, and keeps it",
		Init:     checkSettings,
		Reserve:  reserve,
		Grow:     grow,
		OOMRetry: patience.OOMRetry,
		Tick:     tick,
	})
}

func checkSettings(sdk.Capabilities) error {
	switch {
	case size.IsSet() && fraction.IsSet():
		return errors.New("give fraction or size, not both")
	case size.IsSet() && size.Get() < smallestPage:
		return errors.New("size must be at least one page, 2MiB")
	case fraction.Get() == 0:
		return errors.New("fraction must be above 0")
	}
	return nil
}

func share(p *sdk.Pool) uint64 {
	if size.IsSet() {
		return size.Get()
	}
	return max(smallestPage, sdk.ShareOf(fraction.Get(), p.Total))
}

// lacking is the part of the share that is still to be taken, in whole pages.
// A paused pool has given the card up, and a member's arbiter says who has it.
func lacking(p *sdk.Pool) uint64 {
	most := min(share(p), p.Limit)
	if !preallocate.Get() || p.Paused || p.Shared || p.Held >= most {
		return 0
	}
	return (most - p.Held) / smallestPage * smallestPage
}

func reserve(p *sdk.Pool) sdk.Plan {
	plan := sdk.Plan{Ceiling: share(p)}
	if preallocate.Get() {
		plan.Floor = share(p)
	}
	if lacking(p) > 0 {
		plan.Tick = lookPeriod
	}
	return plan
}

// tick plans again when that would take more of the floor, or end the ticks since nothing is lacking.
// Less than a large page is not worth a try: a driver does not give out its last bytes.
func tick(p *sdk.Pool) sdk.Adjustment {
	return sdk.Adjustment{Replan: p.Free >= min(lacking(p), largePage)}
}

// grow creates pages while the share has room, and then moves them.
func grow(p *sdk.Pool, r *sdk.Request) sdk.Growth {
	if p.Held+r.Missing <= min(share(p), p.Limit) && r.Missing <= p.Free {
		return sdk.Growth{Create: r.Missing}
	}
	return sdk.Growth{Move: r.Missing}
}

func main() {}
