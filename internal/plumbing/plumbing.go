// Package plumbing is what the project's other parts need of an engine, and its users do not.
package plumbing

import "context"

// Controls are an engine's unexported calls.
type Controls interface {
	// Owns reports whether an address is among those that some pool has reserved, in a live block or not.
	Owns(address uint64) bool
	// Charge counts device memory that the program gets from the driver by itself against
	// the limit. The cache gives way to it. A refusal is an *engine.OutOfMemoryError.
	Charge(ctx context.Context, device int, size uint64) error
	// Discharge undoes a Charge.
	Discharge(device int, size uint64)
	// StopTicks ends the engine's timers for good, and leaves all memory in place.
	// It is for a process that is exiting, whose driver may be torn down at any moment.
	StopTicks()
	// RecordWith must come before any use of the engine. start is asked once for
	// each pool, as it opens, and may return nil.
	RecordWith(start func(Card) Recorder)
}

// A Card is the device of a pool that is recorded.
type Card struct {
	Device int
	Name   string
	Total  uint64
}

// Of returns the Controls of an *engine.Engine. Package engine sets it.
var Of func(engine any) Controls
