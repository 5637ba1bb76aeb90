package alloc

import (
	"fmt"

	"github.com/hashicorp/go-hclog"
)

// A card is what every part of a pool knows of its device. It is fixed once the pool
// is open, except for the recorder's step and the warning, which the pool's lock guards.
type card struct {
	ordinal int
	log     hclog.Logger
	device  Device // nil until the pool opens
	info    DeviceInfo
	// hostTotal is the host memory that the process may use, or zero without host pages.
	hostTotal      uint64
	warnedOfNoHost bool
	recorder       Recorder
	step           Step
}

func (c *card) record(step Step) {
	if c.recorder != nil {
		c.step = step
		c.recorder.Record(&c.step)
	}
}

// hasHostPages logs a warning the first time that the answer is no.
func (c *card) hasHostPages() bool {
	if c.hostTotal == 0 && !c.warnedOfNoHost {
		c.warnedOfNoHost = true
		c.log.Warn("this driver cannot back device addresses with host memory, so nothing is evicted")
	}
	return c.hostTotal != 0
}

// named says which device an error is about.
func (c *card) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("gpu %d: %w", c.ordinal, err)
}
