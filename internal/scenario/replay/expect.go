package replay

import (
	"fmt"
	"math"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// stop fails a test at a step after which the rest would mean nothing.
func (p *player) stop(format string, args ...any) error {
	p.result.Failures = append(p.result.Failures, p.place()+": "+fmt.Sprintf(format, args...))
	return errStop
}

func (p *player) expect(step *trace.Step) error {
	if !p.Test {
		return nil
	}
	p.result.Checked++
	claim := step.Expect
	var found string
	if claim.Place != "" {
		found = p.misplaced(p.group(step.Block), claim.Place)
	} else if amount := p.measure(claim); !claim.Holds(amount) {
		if found = fmt.Sprintf("it is %s (%d bytes)", units.Size(amount), amount); claim.IsTime() {
			found = fmt.Sprintf("it is %v", time.Duration(amount))
		}
	}
	if found == "" {
		return nil
	}
	if err := p.stop("%s, but %s", claim.Text, found); len(p.result.Failures) >= keptMessages {
		return err
	}
	return nil
}

func (p *player) measure(claim *trace.Expectation) uint64 {
	var stats engine.Stats // all zero before the first allocation
	names := 0
	if claim.By != "" {
		names = math.MaxInt
	}
	if pools := p.engine.Summaries(names); len(pools) > 0 {
		stats = pools[0].Stats
	}
	switch {
	case claim.Quantity == "context":
		return p.card.context()
	case claim.Quantity == "held":
		return stats.Held
	case claim.Quantity == "host":
		return stats.Host
	case claim.Quantity == "evicted":
		return stats.Evicted
	case claim.Quantity == "worked":
		return uint64(p.progress().Worked)
	case claim.Quantity == "waited":
		return uint64(p.progress().Waited)
	case claim.By == "client":
		return stats.Clients[claim.Of].Live
	case claim.By == "tag":
		return stats.Tags[claim.Of].Live
	}
	return stats.Live
}

// misplaced says where the blocks lie, unless all of them lie in that place. What has left the card counts as on the host.
func (p *player) misplaced(g *group, place string) string {
	var size, host uint64
	for _, block := range g.blocks {
		onDevice, known := p.card.onDevice(block)
		if !known {
			info, _ := p.engine.Find(p.device, block.Ptr)
			onDevice = block.Size - info.Host
		}
		size, host = size+block.Size, host+block.Size-onDevice
	}
	if place == "host" && host == size || place == "device" && host == 0 {
		return ""
	}
	return fmt.Sprintf("%s of it is on the device and %s on the host", units.Size(size-host), units.Size(host))
}
