package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// A player carries out one step after another.
type player struct {
	Options
	ctx    context.Context
	trace  *trace.Trace
	engine *alloc.Engine
	card   card
	device int
	clock  *sleepClock
	result *Result
	// team is nil unless the card is shared. It then keeps the time.
	team *team

	// program is nil for a trace with neither a gate nor work.
	program *simgpu.Program
	// exclusive is set when it launches no kernel while a step calls the engine.
	exclusive bool

	line   int // of the current step
	played int64
	now    time.Duration // by the trace's sleeps and joins alone

	groups  []group                  // by Step.Block
	streams map[uint64]engine.Stream // by Step.Stream
	charged uint64
	// outsideShort is set once an outside step got less than it asked for, so that only the first one warns.
	outsideShort bool
}

func (p *player) place() string { return p.trace.Place(p.line) }

func (p *player) play(step *trace.Step) error {
	switch step.Kind {
	case trace.Alloc, trace.Refused:
		return p.request(step)
	case trace.Use, trace.Free, trace.Pin, trace.Unpin, trace.Touch:
		return p.playOnBlocks(step)
	case trace.Sleep:
		p.sleep(step.Duration)
	case trace.Trim:
		return p.engine.Trim(p.ctx, p.device)
	case trace.Work:
		return p.work(step)
	case trace.Join:
		return p.join(step.Duration)
	case trace.Export:
		return p.export(p.group(step.Block))
	case trace.Pause:
		return p.pause(step.Tag, step.Discard)
	case trace.Resume:
		return p.resume(step.Tag)
	case trace.SetLimit:
		if p.Limit == nil {
			return p.engine.SetLimit(p.device, step.Limit)
		}
	case trace.SetProcessLimit:
		if p.Limit == nil {
			return p.engine.SetProcessLimit(p.device, step.Limit, step.Size)
		}
	case trace.Swap:
		return p.swap(*step.Policy)
	case trace.Outside:
		return p.setOutside(step.Size)
	case trace.Expect:
		return p.expect(step)
	case trace.StreamDone:
		return p.endStream(step.Stream)
	case trace.BeginCapture:
		return p.engine.BeginCapture(p.device)
	case trace.EndCapture:
		return p.engine.EndCapture(p.device)
	case trace.ReleaseGraph:
		return p.engine.ReleaseGraph(p.device, engine.Graph(step.Graph))
	case trace.Charge:
		if err := p.engine.Charge(p.ctx, p.device, step.Size); err != nil {
			return p.refused(step, err)
		}
		p.charged += step.Size
	case trace.Discharge:
		size := min(step.Size, p.charged) // a charge may have been refused
		p.engine.Discharge(p.device, size)
		p.charged -= size
	case trace.Held, trace.Switch, trace.Exit, trace.SwapArbiter: // the last three are a team's
	}
	return nil
}

// sleep stops at each of the timeline's buckets, to see what ticks gave back.
func (p *player) sleep(d time.Duration) {
	p.clock.beginSleep(d)
	for end := p.clock.Elapsed(); ; {
		slice := p.result.Timeline.slice(d)
		end += slice // a tick that moves data takes time, which is part of the sleep
		p.clock.AdvanceTo(end)
		p.now += slice
		if d -= slice; d == 0 {
			return
		}
		p.sample()
	}
}

func (p *player) sample() {
	if p.Timeline || p.CUDA != nil {
		totals := p.engine.Totals(p.device)
		p.card.noteHeld(totals.Held)
		p.result.Timeline.sample(p.now, p.played, Sample{Live: totals.Live, Held: totals.Held, Host: totals.Host})
	}
}

func (p *player) swap(choice trace.Choice) error {
	if p.Swap == nil {
		return nil
	}
	policy, err := p.Swap(choice)
	if err != nil {
		return err
	}
	err = p.engine.Swap(p.ctx, watchedPolicy{policy, p.clock})
	if fault := (*engine.PolicyError)(nil); errors.As(err, &fault) {
		return p.mishap(err)
	}
	return err
}

func (p *player) setOutside(bytes uint64) error {
	granted := p.card.setOutside(bytes)
	if granted == bytes || p.outsideShort {
		return nil
	}
	p.outsideShort = true
	who := "this process leaves"
	if p.trace.Arbiter != nil {
		who = "the processes leave"
	}
	return p.mishap(fmt.Errorf("others want %s of the card, but %s them %s", units.Size(bytes), who, units.Size(granted)))
}

// mishap fails a test, and is a warning in any other replay.
func (p *player) mishap(err error) error {
	if p.Test {
		return p.stop("%v", err)
	}
	p.warn(err)
	return nil
}

// keptMessages bounds the warnings and the failures of one replay.
const keptMessages = 20

func (p *player) warn(err error) {
	if len(p.result.Warnings) < keptMessages {
		p.result.Warnings = append(p.result.Warnings, fmt.Sprintf("%s: %v", p.place(), err))
	}
}
