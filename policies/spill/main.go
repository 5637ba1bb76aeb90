// Spill is lazyinit, but goes to the host instead of failing, and comes back when there is room.
package main

import (
	"time"

	"github.com/gpupolicy/gpupolicy/policies/internal/ondemand"
	"github.com/gpupolicy/gpupolicy/policies/internal/patience"
	"github.com/gpupolicy/gpupolicy/sdk"
)

var (
	order   = sdk.Choice("order", "lru", "what leaves first: what kernels will need last, or else the least recently used; or the oldest", "lru", "oldest")
	maxHost = sdk.Size("max_host", "", "the most host memory to pin; by default half of what the process may use")
	// On an H100 a new context takes 526 MiB, and a graph's upload or a kernel's first launch far less.
	margin = sdk.Size("margin", "512MiB", "leave this much of the card free for the driver, spilling if need be")
)

func init() {
	sdk.Register(sdk.Policy{
		Name:     "spill",
		Help:     "eviction: as lazyinit, but goes to the host instead of failing, and comes back when there is room",
		Reserve:  reserve,
		Grow:     grow,
		Evict:    evict,
		OOMRetry: oomRetry,
		Tick:     tick,
	})
}

func reserve(p *sdk.Pool) sdk.Plan {
	habit.last = countsOf(p)
	plan := ondemand.Reserve(p)
	plan.Tick, plan.HostCeiling, plan.TrackUse = period(), p.HostTotal/2, order.Get() == "lru"
	plan.LiveOnly = true
	if plan.Shortlist = sdk.ShortlistByUse; order.Get() == "oldest" {
		plan.Shortlist = sdk.ShortlistByAge
	}
	if p.HostTotal > 0 {
		plan.Margin = margin.Get()
	}
	if maxHost.IsSet() {
		plan.HostCeiling = max(1, maxHost.Get()) // zero would mean no ceiling
	}
	return plan
}

// evictedAt is when a request last had data leave for it.
var evictedAt time.Duration

// grow keeps to few, large pages while every step spills, since the driver's cost of a move is by the page.
func grow(p *sdk.Pool, r *sdk.Request) sdk.Growth {
	growth := ondemand.Grow(p, r)
	growth.WholePages = cycles(p) && evictedAt != 0 && p.Now-evictedAt < longestStep
	return growth
}

func evict(p *sdk.Pool, e *sdk.Eviction) sdk.Victims {
	switch e.Purpose {
	case sdk.ToHost:
		if order.Get() == "oldest" {
			return e.Sorted(func(a, b *sdk.Candidate) bool { return a.Born < b.Born })
		}
		return leaving(p, e)
	case sdk.ToDevice:
		if order.Get() == "oldest" {
			return e.Sorted(func(a, b *sdk.Candidate) bool { return a.Born > b.Born })
		}
		return e.Sorted(func(a, b *sdk.Candidate) bool { return a.Used > b.Used })
	case sdk.ForKernel:
		return fetch(p, e)
	}
	return sdk.Victims{NoOpinion: true}
}

// evictionSize makes room for the next few requests too, since each eviction stops the program for a millisecond or two.
// Bytes that leave in vain cost 50 ms a GiB, which sets the bound.
func evictionSize(p *sdk.Pool, s *sdk.Shortage) uint64 {
	size := uint64(32 * sdk.MiB)
	if cycles(p) {
		size = max(size, min(p.Host/4, ondemand.Allowed(p)/32, 256*sdk.MiB))
	}
	return min(size, ondemand.Allowed(p)/8, s.HostRoom)
}

// cycles is true of a job whose data has been out and back, as in each step of training. The speed of a move
// then counts for more than the exact order.
func cycles(p *sdk.Pool) bool { return p.Evicted > p.Host+sdk.GiB }

func oomRetry(p *sdk.Pool, s *sdk.Shortage) sdk.Recovery {
	if step, ok := patience.OwnMemory(s); ok {
		step.LargePages = cycles(p)
		return step
	}
	// A rule of an extension counts live memory wherever it lies, and its refusal stands however much room there is.
	if p.HostTotal > 0 && !s.TriedHost && s.Cause != sdk.CauseRule && s.Cause != sdk.CauseRefused {
		// When the host cannot take the excess, moving data would only slow down a request that fails.
		if s.Evictable > 0 && !s.TriedEvict && s.Short <= s.HostRoom {
			evictedAt = max(p.Now, 1)
			return sdk.Recovery{Action: sdk.Evict, Bytes: evictionSize(p, s), RestoreBelow: habit.evicting(p, s), LargePages: cycles(p)}
		}
		return sdk.Recovery{Action: sdk.UseHost}
	}
	return patience.WaitOrFail(s)
}

// tick gives way, or else brings data back into room that stayed unused since the last tick.
func tick(p *sdk.Pool) sdk.Adjustment {
	adjustment := ondemand.Tick(p)
	habit.observe(p)
	if giveWay(p, &adjustment) || p.Host == 0 {
		return adjustment
	}
	adjustment.Restore = ondemand.Above(min(ondemand.Allowed(p), p.Held+p.Free), p.RecentInUse)
	if habit.recalling {
		adjustment.Restore = p.Host
	}
	adjustment.Next = period() / 2
	return adjustment
}

func main() {}
