package arbiter

import (
	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// Caps are the most that the operator lets a member ask for. Nil is no cap.
type Caps struct {
	Priority  *int64
	Guarantee *alloc.Limit // its zero value allows none
}

// contextAndMargin is what a card needs beside a guarantee that is its first.
const contextAndMargin = units.GiB

func bytesOf(limit alloc.Limit, total uint64) uint64 {
	return units.LimitBytes(limit.Bytes, limit.Share, total)
}

// Refusal says why a process could not start on a card, or is nil. With no uuid, only what needs no card is checked.
func (a *Arbiter) Refusal(who Identity, uuid string, total uint64) error {
	defer a.lock()()
	c := a.cardNamed(uuid)
	if c == nil {
		c = &card{uuid: uuid, total: total, capacity: total}
	}
	return a.refusal(who, c)
}

func (a *Arbiter) refusal(who Identity, c *card) error {
	caps := a.options.Caps
	if caps.Priority != nil && who.Priority > *caps.Priority {
		return invalid.Errorf("priority %d is above %d, the most that the arbiter's operator allows", who.Priority, *caps.Priority)
	}
	if c.uuid == "" {
		return nil
	}
	wish, promised := bytesOf(who.Guarantee, c.total), uint64(0)
	if caps.Guarantee != nil && wish > bytesOf(*caps.Guarantee, c.total) {
		return invalid.Errorf("a guarantee of %s is above %s, the most that the arbiter's operator allows",
			units.Size(wish), units.Size(bytesOf(*caps.Guarantee, c.total)))
	}
	for _, s := range c.seats {
		promised += max(s.guarantee, s.demand.Anchored)
	}
	if left := above(min(c.room(), above(c.total, contextAndMargin)), promised); wish > left {
		return invalid.Errorf("a guarantee of %s cannot be honoured: of the card's %s, only %s is not promised to others or used outside the pools",
			units.Size(wish), units.Size(c.total), units.Size(left))
	}
	return nil
}

func (a *Arbiter) priorityOf(m *Member) int64 {
	if most := a.options.Caps.Priority; most != nil {
		return min(m.Priority, *most)
	}
	return m.Priority
}
