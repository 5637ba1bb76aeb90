package arbiter

import (
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

const (
	// jitter is the change in a card's capacity that is not worth moving data for.
	jitter = 32 * units.MiB
	// teardown is how long the driver gets to free the memory of a member that has left.
	teardown = 2 * time.Second
)

// A card is one GPU, as its members describe it. The arbiter has no context with which to look for itself.
type card struct {
	uuid  string
	total uint64
	// capacity is what is free or held by members: Total less contexts and other programs.
	capacity uint64
	seats    []*seat
	// emptying is when the last member that left is taken to be gone.
	emptying time.Duration
	index    uint32 // in the question in hand
}

func (c *card) unseat(s *seat, now time.Duration) {
	c.seats, c.emptying = remove(c.seats, s), now+teardown
}

// room is what the members may hold together.
func (c *card) room() uint64 {
	var margin uint64
	for _, s := range c.seats {
		margin = max(margin, s.demand.Margin)
	}
	return above(c.capacity, min(margin, c.total/4))
}

// measure learns the capacity from one seat's report, unless the others' reports may be out of date.
func (c *card) measure(from *seat, now time.Duration) {
	if from.demand.Free == nil || from.demand.Moving {
		return
	}
	capacity := *from.demand.Free
	for _, s := range c.seats {
		if s != from && !s.silent && s.changing() {
			return
		}
		capacity += s.demand.Held
	}
	capacity = min(capacity, c.total)
	if capacity >= c.capacity+jitter || (capacity+jitter <= c.capacity && now >= c.emptying) {
		c.capacity = capacity
	}
}

// changing reports whether the seat is giving memory up or taking it, or is about to.
func (s *seat) changing() bool {
	d := &s.demand
	return d.Moving || (d.Held > s.sent.Bytes && d.Stuck == "") || (d.Waiting && !s.sent.Wait && s.sent.Bytes > d.Held)
}
