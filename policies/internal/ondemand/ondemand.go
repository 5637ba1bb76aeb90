// Package ondemand is the strategy of lazyinit, which spill extends. It uses only the public SDK.
package ondemand

import (
	"time"

	"github.com/gpupolicy/gpupolicy/sdk"
)

var (
	slack    = sdk.Share("slack", "1%", "move pages rather than create them once held would pass peak live by this much")
	idle     = sdk.Duration("idle", "10s", "keep only what the peak demand of this long needed")
	headroom = sdk.Size("headroom", "1GiB", "give cache back until the card has this much free")
)

// The peaks of the last idle.
var live, inUse, onHost, relief peak

// A loop could move the same pages to and fro for ever. Each movesPerRelief pages that it moves
// earn it more slack, up to twice the setting. A share of a small pool is less than a page,
// so it may always earn leastRelief: 3% of a pool of 1.6 GiB.
const (
	largePage      = 16 * sdk.MiB
	movesPerRelief = 256
	leastRelief    = 3 * largePage
)

// Free neighbours of different streams stay apart, which leaves more pages partly used. So a
// program with manyStreams gets pages of a quarter of each block.
const manyStreams = 4

// Cache that is busy and of the wrong page size can only be traded after a wait on the CPU. That
// is worth it once the pool is over its slack by one part in busyShare.
const (
	busyShare = 25
	busyWait  = 250 * time.Millisecond
)

var (
	streams     uint64 // that have asked so far
	moves       uint64 // since the last relief, halved at each tick
	allocations uint64 // as of the last tick
)

// Period is how often to tick: every second for the headroom, and more often for a short idle.
func Period() time.Duration { return min(time.Second, max(idle.Get()/4, 50*time.Millisecond)) }

// Above is a - b, or zero.
func Above(a, b uint64) uint64 { return a - min(a, b) }

// Allowed is the most that the pool may hold now.
func Allowed(p *sdk.Pool) uint64 {
	if p.Shared {
		return min(p.Limit, p.Granted)
	}
	return p.Limit
}

func withSlack(size uint64) uint64 { return size + max(sdk.ShareOf(slack.Get(), size), relief.value) }

// Reserve takes nothing and caps nothing.
func Reserve(*sdk.Pool) sdk.Plan { return sdk.Plan{Tick: Period()} }

// Grow creates pages while the pool is within its slack, since they will be
// reused in place, and beyond that moves them.
func Grow(p *sdk.Pool, r *sdk.Request) sdk.Growth {
	peakLive := max(live.value, p.RecentLive, p.Live+r.Size)
	allowed := withSlack(peakLive)
	create := min(r.Missing, Above(min(allowed, Allowed(p)), p.Held), Above(p.Free, headroom.Get()))
	if create -= create % r.PageSize; create < r.Missing && r.Movable > 0 {
		if moves += (min(r.Missing-create, r.Movable) + largePage - 1) / largePage; moves >= movesPerRelief {
			moves = 0
			share := sdk.ShareOf(slack.Get(), peakLive)
			relief.note(p.Now, min(max(relief.value, share)+max(share/4, largePage), max(2*share, leastRelief)))
		}
	}
	growth := sdk.Growth{Move: r.Missing - create, Create: create}
	if streams = max(streams, r.Stream+1); streams >= manyStreams {
		growth.PageSize = max(r.Size/4, r.PageSize)
	}
	if p.Held > allowed+allowed/busyShare+2*largePage {
		growth.Wait = busyWait
	}
	return growth
}

// Tick gives back what the last idle did not need, and what the card lacks of its headroom.
func Tick(p *sdk.Pool) sdk.Adjustment {
	live.note(p.Now, p.RecentLive)
	inUse.note(p.Now, p.RecentInUse)
	onHost.note(p.Now, max(p.Host, Above(p.RecentLive, p.RecentInUse)))
	if p.Allocations == allocations {
		relief.note(p.Now, 0)
	} else {
		relief.note(p.Now, relief.value)
	}
	moves, allocations = moves/2, p.Allocations
	var crowded uint64
	if p.Free < headroom.Get() && !p.Shared { // an arbiter takes cache when another needs it
		crowded = headroom.Get() - p.Free + largePage - 1 // a release rounds down
	}
	// Host pages are dear to make and partly used, so they get a wide margin while spilling goes on.
	keepOnHost := onHost.value + onHost.value/2
	if onHost.value > 0 {
		keepOnHost += 4 * largePage
	}
	return sdk.Adjustment{
		Release:     max(crowded, Above(p.Held, max(inUse.value, withSlack(min(live.value, inUse.value))))),
		ReleaseHost: Above(p.HostHeld, keepOnHost),
	}
}

// A peak is the highest figure of the last idle, kept in a fixed number of time slices.
type peak struct {
	slices [33]uint64
	latest int64 // the number of the current slice
	value  uint64
	seen   int64 // the number of the last slice that has value
}

func (k *peak) note(now time.Duration, figure uint64) {
	const count = int64(len(k.slices))
	current := int64(now / max(1, idle.Get()/time.Duration(count-1)))
	oldest := max(0, current-count+1)
	for n := max(k.latest+1, oldest); n <= current; n++ {
		k.slices[n%count] = 0
	}
	k.latest = current
	k.slices[current%count] = max(k.slices[current%count], figure)
	if figure >= k.value {
		k.value, k.seen = figure, current
	} else if k.seen < oldest {
		k.value = 0
		for n := oldest; n <= current; n++ {
			if k.slices[n%count] >= k.value {
				k.value, k.seen = k.slices[n%count], n
			}
		}
	}
}
