// Package wire describes the records that the engine and a policy exchange.
//
// The declarations in this file are the one description of ABI 1's decision
// records: the sandbox's codec and the three SDKs are generated from them. Add
// fields and constants at the end only, and let zero mean the old behaviour.
// Every amount of memory is in bytes.
package wire

import "time"

// Pool is the state of one device's pool at the moment of a decision.
type Pool struct {
	// Device is the CUDA ordinal.
	Device uint32
	// Exclusive is set when the program lets any live page move during an allocation.
	Exclusive bool
	// Paused is set between the program's Pause and Resume.
	Paused bool
	// Now is the time since the engine started. It is virtual in a replay.
	Now time.Duration
	// Wall is the time since the Unix epoch. It is virtual in a replay.
	Wall time.Duration
	// Zone is what to add to Wall to get local time, in nanoseconds. It follows daylight saving.
	Zone time.Duration
	// Total is the card's memory.
	Total uint64
	// Free is what nobody holds on the card.
	Free uint64
	// Limit is the cap on Held that the operator or the framework set, or that a process limit leaves, or Total when there is none.
	// For a base, its extension's ceiling counts too, except in reserve.
	Limit uint64
	// Held is the device memory that the pool has from the driver.
	Held uint64
	// Cached is the part of Held that may be moved or released: pages with no live block.
	Cached uint64
	// Live is what callers asked for and have not freed, wherever it lies.
	Live uint64
	// Host is the part of Live that lies on host pages.
	Host uint64
	// HostHeld is the pinned host memory that the pool has, cached pages included.
	HostHeld uint64
	// HostTotal is the host memory that the process may use; 0 if the driver has no host pages.
	HostTotal uint64
	// PeakLive is the most that Live has been.
	PeakLive uint64
	// RecentLive is the most that Live has been since the last tick.
	RecentLive uint64
	// RecentInUse is the most that Held less Cached has been since the last tick.
	RecentInUse uint64
	// Allocations counts the requests served.
	Allocations uint64
	// Moves counts the cached pages moved to another address.
	Moves uint64
	// Refusals counts the requests that ended in an out-of-memory error.
	Refusals uint64
	// Evicted is the live data moved to the host, in all.
	Evicted uint64
	// Restored is the live data brought back from the host, in all.
	Restored uint64
	// Clients is Live by client, for the 64 largest.
	Clients []Usage
	// Tags is Live by tag, for the 64 largest.
	Tags []Usage
	// Gated is set when the program's GPU work passes a gate, so that any live page may move at any time.
	Gated bool
	// Waiting is set while some of the program's work waits at the gate.
	Waiting bool
	// Offloaded is set from an Evict of an idle program until its next work, which first brings the data back.
	Offloaded bool
	// Idle is how long the program has had no GPU work, as fine as a tick. It is zero without a gate.
	Idle time.Duration
	// Anchored is the part of Live that never moves, since something that the gate cannot see may use it.
	Anchored uint64
	// Shadowed is the part of Held that has a current copy on the host. The copies count in HostHeld.
	Shadowed uint64
	// Shared is set while an arbiter says how much of the card the pool may hold.
	Shared bool
	// Granted is that amount. The engine keeps Held within it, and asks for more when a request needs it.
	Granted uint64
	// Kernels counts the launches, copies and graphs that were seen to use a block. It is the clock of a Candidate's use.
	Kernels uint64
}

// Usage is the live memory of one client or tag.
type Usage struct {
	// Name is the client or the tag.
	Name string
	// Live is what it has allocated and not freed.
	Live uint64
}

// Plan is the answer of reserve: the terms that hold until the next plan.
type Plan struct {
	// Floor is taken from the card at once, and neither a trim nor a tick goes below it.
	Floor uint64
	// Ceiling caps Held. Zero means none. The operator's limit holds in any case.
	Ceiling uint64
	// HostCeiling caps HostHeld, summed over the process's devices. Zero means what the host can spare.
	HostCeiling uint64
	// Tick is the period of the tick hook, 10 ms at the least. Zero means never.
	Tick time.Duration
	// Rules steer every request, cached ones included. At most 256.
	Rules []Rule
	// Margin is left free on the card for the driver's own needs. Only a request that would otherwise fail or sleep takes from it.
	Margin uint64
	// Shortlist names the order by which evict chooses live data, so that it need not be offered every block.
	Shortlist Shortlist
	// Homes is the sizes at which blocks part into ranges of their own, as a sum of powers of two from 4 KiB to 4 GiB.
	// Zero means 128 KiB + 1 MiB + 8 MiB.
	Homes uint64
	// TrackUse has the gate of gpupolicy run see which blocks the program's work names, while data is on the host or the pool
	// is within an eighth of its budget. Candidates then carry that, and evict is asked ForKernel too.
	TrackUse bool
	// LiveOnly says that evict has no opinion about the cache, which spares it those questions.
	LiveOnly bool
}

// Shortlist is an order of live data. Of more than 128 blocks, evict is offered those at its two ends:
// from each end, enough for the need and at least 16. Blocks of up to 1 MiB, and those with
// 32 MiB or more to move, have ends of their own. The cost of an eviction then does not grow with the pool.
type Shortlist uint32

const (
	// ShortlistAll offers every block.
	ShortlistAll Shortlist = iota
	// ShortlistByUse offers the least and the most recently used.
	ShortlistByUse
	// ShortlistByAge offers the oldest and the newest.
	ShortlistByAge
	// ShortlistBySize offers the smallest and the largest.
	ShortlistBySize
)

// Rule applies to the requests that match both Client and Tag. Every matching
// cap holds; for placement and rounding, the first rule that sets one wins.
type Rule struct {
	// Client is a client's name, "*" for each client apart, or empty for all together.
	Client string
	// Tag is a tag, "*" for each tag apart, or empty for all together.
	Tag string
	// MaxLive caps the live bytes of what matches. Zero means no cap.
	MaxLive uint64
	// RoundTo rounds sizes up to a multiple of itself, 1 GiB at the most.
	RoundTo uint64
	// RoundSteps rounds sizes up to one of this many even steps between two powers of two.
	RoundSteps uint32
	// Placement says where the blocks lie.
	Placement Placement
}

// Placement says where a rule's blocks lie.
type Placement uint32

const (
	// PlaceAnywhere leaves it to the other hooks.
	PlaceAnywhere Placement = iota
	// PlaceDevice keeps the blocks off the host, except during a pause.
	PlaceDevice
	// PlaceHost puts the blocks on the host and leaves them there.
	PlaceHost
	// PlaceAsk asks grow about every request, even one that the cache could serve.
	PlaceAsk
)

// Request is the question of grow: an allocation that lacks pages or meets a PlaceAsk rule.
type Request struct {
	// Size is what the caller asked for.
	Size uint64
	// Missing is what the best place for the block lacks, in whole pages.
	Missing uint64
	// Movable is the cache that lies elsewhere and could back the missing pages.
	Movable uint64
	// PageSize is the smallest page that this block may lie on. Missing is a multiple of it.
	PageSize uint64
	// Stream numbers the caller's stream in order of first use; 0 is the default stream.
	Stream uint64
	// Client is the library that asks.
	Client string
	// Tag is the caller's label for the block.
	Tag string
	// Evictable is set when the block may move to the host while it is not pinned.
	Evictable bool
}

// Growth is the answer of grow. What it leaves uncovered of Missing is created.
type Growth struct {
	// Move is how much to take from the cache. Idle pages that do not fit the block are traded for new ones that do.
	Move uint64
	// Create is how much to take from the card. What exceeds the need is cached, room allowing.
	Create uint64
	// Host is how much to put on host pages. The request's Size or more puts the whole block there.
	Host uint64
	// Refuse turns the request down; oom_retry is asked next.
	Refuse bool
	// PageSize is the largest page to create. Small pages waste less, and take the driver longer. Zero means 16 MiB.
	PageSize uint64
	// Wait is how long the request may wait, 1 s at the most, for queued work on cache that it would trade. Without it, that cache stays.
	Wait time.Duration
	// WholePages ends a block of over 1 MiB on a page of 16 MiB, if room and PageSize allow, and leaves the rest to the next block.
	// That holds more than pages cut to the block do, and makes fewer to move.
	WholePages bool
}

// Eviction is the question of evict: which pages should go, or come back.
type Eviction struct {
	// Purpose says what will happen to the chosen candidates.
	Purpose Purpose
	// Need is how much is wanted. The engine stops there, inside a candidate if need be.
	Need uint64
	// Candidates are the choices, at most 2,048. More are offered in rounds, each with the winners so far.
	Candidates []Candidate
	// Room is what the device can take now with no eviction, if the Purpose is ForKernel.
	Room uint64
}

// Purpose says why evict is asked, and so what its candidates are.
type Purpose uint32

const (
	// ToMove offers cached runs that will back a new block.
	ToMove Purpose = iota
	// ToRelease offers cached runs that will go back to the card.
	ToRelease
	// ToHost offers live data that may move to the host.
	ToHost
	// ToDevice offers data on the host that may come back.
	ToDevice
	// ForKernel is asked before a kernel that names data on the host, and offers live data on both sides. What is chosen on the
	// host comes back first, and as much of what is chosen on the device leaves for it. With no opinion, nothing moves.
	ForKernel
)

// Candidate is a run of pages that evict may choose.
type Candidate struct {
	// Size is the bytes of its pages.
	Size uint64
	// Age is the time since it was allocated or, if cached, freed: as fine as the last decision or tick.
	Age time.Duration
	// Idle is the time since it was last allocated, pinned, seen in use or freed, as fine as Age.
	Idle time.Duration
	// Born orders candidates exactly by Age: the lower, the older.
	Born uint64
	// Used orders candidates exactly by Idle: the lower, the longer unused.
	Used uint64
	// Client owns the live data.
	Client string
	// Tag labels the live data.
	Tag string
	// Evictable is set for a block that was allocated as such.
	Evictable bool
	// Busy is set when queued work may still touch it, so that taking it means a wait.
	Busy bool
	// Uses counts the Kernels that have named it.
	Uses uint64
	// Unused is the Kernels since the last of those, or since its allocation.
	Unused uint64
	// Gap is the most that Unused was at any of its last four uses. One gap of over four times the others is left out, as a rest.
	Gap uint64
	// LongestGap is the most that Unused was at any use.
	LongestGap uint64
	// OnHost is set for live data that lies on the host.
	OnHost bool
	// Wanted is set for data that the kernel at the gate names. That use is not counted yet.
	Wanted bool
}

// Victims is the answer of evict.
type Victims struct {
	// Order lists indexes into Candidates, each at most once. Those left out are spared.
	Order []uint32
}

// Shortage is the question of oom_retry: a request was turned down.
type Shortage struct {
	// Request is what was asked.
	Request Request
	// Cause is what said no.
	Cause Cause
	// Attempt counts this request's refusals, from 1.
	Attempt uint32
	// Short is how much more room would have served the request.
	Short uint64
	// Draining is the cache that queued work keeps from being released.
	Draining uint64
	// Evictable is the device memory whose live data may move to the host now.
	Evictable uint64
	// HostRoom is how much more the host can take.
	HostRoom uint64
	// Waited is the time since the request was first turned down.
	Waited time.Duration
	// TriedCache is set once UseCache was tried. A Sleep clears every Tried flag.
	TriedCache bool
	// TriedWait is set once WaitForWork was tried.
	TriedWait bool
	// TriedEvict is set once Evict was tried and moved nothing.
	TriedEvict bool
	// TriedHost is set once UseHost was tried.
	TriedHost bool
}

// Cause is what turned a request down.
type Cause uint32

const (
	// CauseCard means that the card is full.
	CauseCard Cause = iota
	// CauseLimit means that the pool is at the operator's, the framework's or the process's limit, or at its arbiter's grant.
	CauseLimit
	// CauseCeiling means that the pool is at the policy's ceiling.
	CauseCeiling
	// CauseRefused means that grow refused.
	CauseRefused
	// CauseRule means that a rule's MaxLive would be passed.
	CauseRule
	// CauseHost means that the host cannot take the pages.
	CauseHost
)

// Recovery is the answer of oom_retry. After any action but Fail the request starts over.
type Recovery struct {
	// Action is what to try.
	Action Action
	// Bytes is how much Evict should move, if more than Short.
	Bytes uint64
	// Duration is the longest that Sleep lasts, 10 ms at the least.
	Duration time.Duration
	// RestoreBelow goes with Evict: the first allocation that finds Live below it brings
	// data back from the host, room allowing. Zero leaves that to ticks.
	RestoreBelow uint64
	// LargePages favours the pages of 16 MiB, which move fastest. Evict takes only those of a candidate that has any, while others
	// can make up the need. And the request trades smaller idle pages for large ones, where it would move them.
	LargePages bool
}

// Action is a step towards serving a request that was turned down.
type Action uint32

const (
	// Fail ends the request with an out-of-memory error.
	Fail Action = iota
	// Retry starts over and does nothing else.
	Retry
	// UseCache moves or releases cached pages, as many as the request needs.
	UseCache
	// WaitForWork waits for as much queued work as the request needs, then uses the cache.
	WaitForWork
	// Evict moves live data to the host, in the order that the evict hook gives.
	Evict
	// UseHost puts what does not fit of the new block on host pages.
	UseHost
	// Sleep waits until memory is freed or Duration has passed.
	Sleep
)

// Adjustment is the answer of tick. Its zero value changes nothing.
type Adjustment struct {
	// Release is how much cache to give back to the card, rounded down to pages.
	Release uint64
	// Create is how much to add to the cache.
	Create uint64
	// Restore is how much to bring back from the host, room allowing.
	Restore uint64
	// ReleaseHost is how much of the cached host pages to give back.
	ReleaseHost uint64
	// Next is the time until the next tick. Zero means the plan's period.
	Next time.Duration
	// Replan has reserve asked again at once, for a new floor, ceiling or rules.
	Replan bool
	// Evict is how much live data to move to the host, in the order that the evict hook gives. Its pages
	// go back to the card. Without a gate only evictable blocks move. Restore is then ignored.
	Evict uint64
	// Shadow is how much live data of an idle program should have a copy on the host, so that an Evict need not copy it.
	Shadow uint64
	// KeepHost is the least that HostHeld should be. The pages that it lacks are made now, so that an Evict need not make them.
	KeepHost uint64
}
