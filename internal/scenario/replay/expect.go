package replay

import (
	"fmt"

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
	} else if bytes := p.measure(claim); !claim.Holds(bytes) {
		found = fmt.Sprintf("it is %s (%d bytes)", units.Size(bytes), bytes)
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
	if pools := p.engine.Stats(); len(pools) > 0 {
		stats = pools[0]
	}
	switch {
	case claim.Quantity == "context":
		return p.card.context()
	case claim.Quantity == "held":
		return stats.Held
	case claim.Quantity == "host":
		return stats.Host
	case claim.By == "client":
		return stats.Clients[claim.Of].Live
	case claim.By == "tag":
		return stats.Tags[claim.Of].Live
	}
	return stats.Live
}

// misplaced says where the blocks lie, unless all of them lie in that place.
func (p *player) misplaced(g *group, place string) string {
	var size, host uint64
	for _, block := range g.blocks {
		info, _ := p.engine.Find(p.device, block.Ptr)
		size, host = size+block.Size, host+info.Host
	}
	if place == "host" && host == size || place == "device" && host == 0 {
		return ""
	}
	return fmt.Sprintf("%s of it is on the device and %s on the host", units.Size(size-host), units.Size(host))
}
