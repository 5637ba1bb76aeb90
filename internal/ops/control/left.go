package control

import (
	"errors"
	"fmt"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// Left is the part of a change that a device could not make.
type Left struct {
	Bytes uint64 `json:"bytes"`
	// On is where they stay: "card" or "host".
	On  string `json:"on"`
	Why string `json:"why"`
}

func (l Left) String() string {
	return units.Plain(fmt.Sprintf("%s stays on the %s: %s", units.Size(l.Bytes), l.On, l.Why))
}

// leftIn finds the engine's errors that say how much is left, by device, and returns the others.
func leftIn(err error, found map[int]*Left) (others error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			others = errors.Join(others, leftIn(part, found))
		}
		return others
	}
	var onCard *alloc.LeftError
	var onHost *alloc.ResumeError
	switch {
	case errors.As(err, &onCard):
		found[onCard.Device] = &Left{onCard.Left, "card", onCard.Why}
	case errors.As(err, &onHost):
		found[onHost.Device] = &Left{onHost.Left, "host", "there is no room for it under the limit, or on the card; it is usable but slower"}
	default:
		return err
	}
	return nil
}

// noteLeft gives each device its entry. One over its limit with no entry is put down to failure, if there was one.
func (s *Status) noteLeft(found map[int]*Left, failure error) {
	for i := range s.Devices {
		d := &s.Devices[i]
		d.Left = found[d.Device]
		if used := d.Held + d.Charged; d.Left == nil && failure != nil && d.Limit > 0 && used > d.Limit {
			d.Left = &Left{used - d.Limit, "card", failure.Error()}
		}
	}
}

// whole fails a change that left something on any device, and keeps its status.
func whole(status Status, err error) (Status, error) {
	for _, d := range status.Devices {
		if d.Left != nil {
			err = errors.Join(err, fmt.Errorf("gpu %d: %v", d.Device, d.Left))
		}
	}
	return status, err
}
