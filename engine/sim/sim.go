// Package sim is a simulated machine, for testing a program that embeds the pool
// where there is no GPU. It keeps books, not bytes, so a card of any size costs
// nothing, and its pointers lead nowhere. It needs no cgo.
package sim

import (
	"context"
	"fmt"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

// A Card describes one simulated GPU. Memory is in bytes.
type Card struct {
	Name string
	// Total is the card's memory. Zero means an H100's.
	Total uint64
	// Context is what a process's context takes from the card while it is open.
	Context uint64
	// HostMemory is what host pages may take in all. Zero means 256 GiB.
	HostMemory uint64
	// NoHostPages models a driver that cannot back device addresses with host memory.
	NoHostPages bool
}

// A Driver is a machine with simulated cards. It is safe from any goroutine.
type Driver struct{ machine *simgpu.Driver }

// New makes a machine with the given cards, or with one H100 if none is given.
func New(cards ...Card) *Driver {
	converted := make([]simgpu.Card, len(cards))
	for i, card := range cards {
		converted[i] = simgpu.Card(card)
	}
	return &Driver{simgpu.New(converted...)}
}

// Open implements engine.Driver.
func (d *Driver) Open(ordinal int) (engine.Device, error) { return d.machine.Open(ordinal) }

// SetOutside says how much of a card other processes hold from now on. It fails if the card cannot give that.
func (d *Driver) SetOutside(ordinal int, bytes uint64) error {
	gpu := d.machine.GPU(ordinal)
	if gpu == nil {
		return fmt.Errorf("%w: %d", simgpu.ErrNoDevice, ordinal)
	}
	return gpu.SetOutside(bytes)
}

// Clock is the machine's virtual time. Give it to the pool too.
func (d *Driver) Clock() *Clock { return &Clock{d.machine.Clock()} }

// A Clock passes only by Advance, and by what the driver's calls are modelled to take.
type Clock struct{ virtual *simgpu.Clock }

// Advance lets time pass, and runs the timers that fall due, such as a policy's ticks.
func (c *Clock) Advance(d time.Duration) { c.virtual.Advance(d) }

// Now implements engine.Clock.
func (c *Clock) Now() time.Time { return c.virtual.Now() }

// AfterFunc implements engine.Clock.
func (c *Clock) AfterFunc(d time.Duration, f func()) (stop func()) { return c.virtual.AfterFunc(d, f) }

// Sleep implements engine.Clock.
func (c *Clock) Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	c.virtual.Sleep(ctx, d, wake)
}
