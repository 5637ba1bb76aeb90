package alloc

import "time"

// This file has what a member and its arbiter tell each other. Amounts are in bytes, and both go over a socket as JSON.

// An Arbiter is an engine's way to the arbiter of its machine. Orders come back through Engine.Obey.
type Arbiter interface {
	// Look describes a card without making a context. Free is nil if it cannot be known so.
	Look(device int) (card DeviceInfo, free *uint64, err error)
	// Tell replaces a device's last Demand. It runs under the pool's lock, so it must not block or call the Engine.
	Tell(device int, demand Demand)
}

// A Demand is the state of one pool. wire.Member explains the fields that it shares.
type Demand struct {
	Card  string `json:"card"` // its UUID
	Total uint64 `json:"total"`
	// Free is what nobody held on the card at the moment of Held.
	Free   *uint64 `json:"free,omitempty"`
	Margin uint64  `json:"margin,omitempty"`

	// Asked grows whenever the pool must have an answer. Heard is the Number of its latest Order.
	Asked uint64 `json:"asked"`
	Heard uint64 `json:"heard"`

	Need     uint64 `json:"need,omitempty"`
	Data     uint64 `json:"data,omitempty"`
	Wanted   uint64 `json:"wanted,omitempty"`
	Held     uint64 `json:"held,omitempty"`
	Cached   uint64 `json:"cached,omitempty"`
	Anchored uint64 `json:"anchored,omitempty"` // never leaves; with what is charged
	Host     uint64 `json:"host,omitempty"`     // the part of HostHeld with live data
	HostHeld uint64 `json:"host_held,omitempty"`

	Waiting bool          `json:"waiting,omitempty"`
	Idle    time.Duration `json:"idle,omitempty"`
	// Quiet is set while the gate is shut and all work has ended.
	Quiet bool `json:"quiet,omitempty"`
	// Resuming is set while a call waits to bring data back, which frees no host memory until it has all of its grant.
	Resuming bool `json:"resuming,omitempty"`
	// Moving is set while what the process has on the card changes faster than it is told.
	Moving bool `json:"moving,omitempty"`
	// Stuck says why the pool cannot give way now, and Unquiet is set if it cannot even hold its work.
	Stuck   string `json:"stuck,omitempty"`
	Unquiet bool   `json:"unquiet,omitempty"`
}

// An Order is what one pool may have. It replaces the last.
type Order struct {
	Terms
	// Refusal says why the member may not start on this card.
	Refusal string `json:"refusal,omitempty"`
	// Neighbours are the largest other members. They come only with a request that cannot be granted.
	Neighbours []Neighbour `json:"neighbours,omitempty"`
}

// Terms are the amounts of an Order.
type Terms struct {
	// Number grows when an order takes something away, which the pool must confirm. Answers is the Asked that it has seen.
	Number  uint64 `json:"number"`
	Answers uint64 `json:"answers"`

	// Bytes and Host may be held now. They rise to their goals as others give memory up.
	Bytes    uint64 `json:"bytes,omitempty"`
	Goal     uint64 `json:"goal,omitempty"`
	Host     uint64 `json:"host,omitempty"`
	HostGoal uint64 `json:"host_goal,omitempty"`

	Wait   bool   `json:"wait,omitempty"`
	Ready  uint64 `json:"ready,omitempty"`
	Shadow uint64 `json:"shadow,omitempty"`
	// Switching puts Ready off: making a host page holds a lock of the driver's, which a member that wakes needs.
	Switching bool `json:"switching,omitempty"`
	// Reach is what the pool could hold if every other member gave way.
	Reach uint64 `json:"reach,omitempty"`
}

// A Neighbour is another member of the card.
type Neighbour struct {
	PID  int    `json:"pid"`
	Name string `json:"name"`
	Held uint64 `json:"held"`
	Host uint64 `json:"host"`
}
