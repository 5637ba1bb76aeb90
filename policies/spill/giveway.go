package main

import (
	"time"

	"github.com/gpupolicy/gpupolicy/policies/internal/ondemand"
	"github.com/gpupolicy/gpupolicy/sdk"
)

var (
	offloadAfter = sdk.Duration("offload_after", "", "after this long with no GPU work, live data leaves the card; by default never")
	shadowAfter  = sdk.Duration("shadow_after", "", "after this long with no GPU work, copy live data to the host, so that it can leave at once; by default half of offload_after")
	keepHost     = sdk.Size("keep_host", "0", "host memory to keep pinned and ready, since making it is twenty times slower than copying to it")
)

// period is short enough to notice idleness in good time.
func period() time.Duration {
	every := ondemand.Period()
	for _, after := range []time.Duration{offloadAfter.Get(), shadowAfter.Get()} {
		if after > 0 {
			every = min(every, max(after/4, 20*time.Millisecond))
		}
	}
	return every
}

func idleFor(p *sdk.Pool, after time.Duration) bool { return after > 0 && p.Idle >= after }

// giveWay takes an idle program off the card, and any program down to its limit. It reports
// whether data is to stay on the host.
func giveWay(p *sdk.Pool, a *sdk.Adjustment) bool {
	inUse := p.Held - p.Cached
	a.KeepHost = keepHost.Get()
	switch {
	case idleFor(p, offloadAfter.Get()):
		a.Release, a.Evict = p.Held, inUse
	case inUse > p.Limit:
		a.Evict = inUse - p.Limit
	case idleFor(p, shadowAfter.Get()) || (!shadowAfter.IsSet() && idleFor(p, offloadAfter.Get()/2)):
		a.Shadow, a.ReleaseHost = inUse, 0
		return false
	default:
		return false
	}
	// Anchored data never leaves, so it is no reason to keep host pages.
	if ondemand.Above(p.Live, p.Host+p.Anchored) > 0 && p.Gated {
		a.ReleaseHost = 0
	}
	return true
}
