package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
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

	line   int // of the current step
	played int64
	now    time.Duration // by the trace's sleeps alone

	groups  []group                  // by Step.Block
	streams map[uint64]engine.Stream // by Step.Stream
	charged uint64
	// outsideShort is set once an outside step got less than it asked for, so that only the first one warns.
	outsideShort bool
}

// A group is the blocks that one name stands for: none if its request was refused.
type group struct {
	blocks []engine.Block
	stream engine.Stream // where they were last used
	shared []engine.Stream
	line   int
	// inGraph blocks get no work: what is captured runs only at launches, which no trace has.
	inGraph bool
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
	case trace.Pause:
		return p.tolerate(p.engine.Pause(p.ctx))
	case trace.Resume:
		return p.tolerate(p.engine.Resume(p.ctx))
	case trace.SetLimit:
		if p.Limit == nil {
			return p.engine.SetLimit(p.device, step.Limit)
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
	case trace.Held:
	}
	return nil
}

// stream is the card's stream for one of the trace's. It lasts until a done step.
func (p *player) stream(number uint64) (engine.Stream, error) {
	if number == 0 {
		return 0, nil
	}
	if stream, known := p.streams[number]; known {
		return stream, nil
	}
	stream, err := p.card.newStream(number)
	if err != nil {
		return 0, err
	}
	p.streams[number] = stream
	return stream, p.engine.KeepStream(p.device, stream)
}

func (p *player) endStream(number uint64) error {
	stream, known := p.streams[number]
	if !known {
		return nil
	}
	delete(p.streams, number)
	for i := range p.groups {
		g := &p.groups[i]
		g.shared = slices.DeleteFunc(g.shared, func(s engine.Stream) bool { return s == stream })
		if g.stream == stream && len(g.blocks) > 0 {
			if err := p.handOver(g, 0); err != nil {
				return err
			}
		}
	}
	return p.engine.StreamDone(p.device, stream)
}

func (p *player) group(number uint32) *group {
	p.groups = reach(p.groups, number)
	return &p.groups[number]
}

func (p *player) request(step *trace.Step) error {
	stream, err := p.stream(step.Stream)
	if err != nil || p.SkipProbes && isProbe(p.trace, step) {
		return err
	}
	// A request that the trace marks as refused is still tried, and freed at once if it is served.
	trial := step.Fails || step.Kind == trace.Refused
	g := &group{}
	if !trial {
		if g = p.group(step.Block); len(g.blocks) > 0 {
			return invalid.Errorf("the name is in use since line %d: free it first", g.line)
		}
	}
	g.stream, g.line, g.inGraph = stream, step.Line, step.Graph != 0
	served, err := p.allocate(step, g)
	if step.Kind == trace.Refused {
		if p.result.Retried++; served {
			p.result.RetriedServed++
		}
	}
	switch {
	case err != nil || !trial:
		return err
	case served && step.Fails && p.Test:
		return p.stop("the request was served, but must be refused")
	}
	p.sample()
	return p.free(g, stream, 0)
}

func (p *player) allocate(step *trace.Step, g *group) (served bool, err error) {
	request := engine.Request{
		Size: step.Size, Device: p.device, Stream: g.stream,
		Client: step.Client, Tag: step.Tag, Evictable: step.Evictable, Graph: engine.Graph(step.Graph),
	}
	served = true
	for range step.Count {
		block, err := p.engine.Alloc(p.ctx, request)
		if err != nil {
			served = false
			if err := p.refused(step, err); err != nil || step.Fails {
				return false, err
			}
			continue
		}
		p.result.Allocations++
		if block.Ptr == 0 { // of size 0: there is nothing to use, pin or free
			continue
		}
		if g.blocks = append(g.blocks, block); g.inGraph {
			continue
		}
		if err := p.card.write(g.stream, block, g.line, step.Evictable); err != nil {
			return false, err
		}
	}
	return served, nil
}

// refused counts a refusal. It returns any other error as it is.
func (p *player) refused(step *trace.Step, err error) error {
	if fault := (*engine.PolicyError)(nil); p.Test && errors.As(err, &fault) {
		return p.stop("%v", err)
	}
	if !errors.Is(err, engine.ErrOutOfMemory) {
		return err
	}
	p.result.Failed++
	if step.Fails {
		p.result.ExpectedFailures++
		return nil
	}
	if p.result.FirstRefusal == "" {
		p.result.FirstRefusal = fmt.Sprintf("%s: %v", p.place(), err)
	}
	p.result.Timeline.refuse(p.now, p.played)
	switch {
	case p.Test && step.Kind != trace.Refused:
		return p.stop("the request was refused, but must be served: %v", err)
	case p.StopAtRefusal:
		return errStop
	}
	return nil
}

func (p *player) playOnBlocks(step *trace.Step) error {
	g := p.group(step.Block)
	stream, err := p.stream(step.Stream)
	if err != nil || len(g.blocks) == 0 {
		return err
	}
	switch step.Kind {
	case trace.Use:
		return p.share(g, stream)
	case trace.Free:
		return p.free(g, stream, step.Duration)
	case trace.Pin:
		return p.pin(g, stream)
	case trace.Touch:
		if err := p.pin(g, stream); err != nil {
			return err
		}
	}
	return p.unpin(g, stream, step.Duration)
}

// handOver orders a stream behind the one that last used the blocks, as the program must.
func (p *player) handOver(g *group, stream engine.Stream) error {
	earlier := g.stream
	if g.stream = stream; stream == earlier {
		return nil
	}
	return p.card.follow(stream, earlier)
}

func (p *player) share(g *group, stream engine.Stream) error {
	if err := p.card.follow(stream, g.stream); err != nil {
		return err
	}
	if !slices.Contains(g.shared, stream) {
		g.shared = append(g.shared, stream)
	}
	for _, block := range g.blocks {
		if err := p.engine.RecordStream(block, stream); err != nil {
			return err
		}
	}
	return nil
}

// finishWork queues the last work on a group's blocks, on each of its streams.
func (p *player) finishWork(g *group, stream engine.Stream, busy time.Duration) error {
	if len(g.blocks) == 0 || g.inGraph {
		return nil
	}
	if err := p.handOver(g, stream); err != nil {
		return err
	}
	for _, shared := range g.shared {
		if err := p.card.read(shared, g.blocks, g.line, busy); err != nil {
			return err
		}
	}
	if p.Verify {
		p.result.Verified += uint64(len(g.blocks))
	}
	return p.card.read(stream, g.blocks, g.line, busy)
}

func (p *player) free(g *group, stream engine.Stream, busy time.Duration) error {
	if err := p.finishWork(g, stream, busy); err != nil {
		return err
	}
	blocks := g.blocks
	if g.blocks, g.shared = g.blocks[:0], g.shared[:0]; cap(blocks) > 1 {
		g.blocks = nil
	}
	for _, block := range blocks {
		if err := p.engine.Free(block, stream); err != nil {
			return err
		}
	}
	return nil
}

func (p *player) pin(g *group, stream engine.Stream) error {
	if err := p.handOver(g, stream); err != nil {
		return err
	}
	for _, block := range g.blocks {
		if err := p.engine.Pin(p.ctx, block); err != nil {
			return err
		}
		p.card.claim(stream, block)
	}
	return nil
}

func (p *player) unpin(g *group, stream engine.Stream, busy time.Duration) error {
	if err := p.handOver(g, stream); err != nil {
		return err
	}
	if err := p.card.read(stream, g.blocks, g.line, busy); err != nil {
		return err
	}
	for _, block := range g.blocks {
		if err := p.engine.Unpin(block, stream); errors.Is(err, engine.ErrNotPinned) {
			return invalid.Input(engine.ErrNotPinned)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// sleep stops at each of the timeline's buckets, to see what ticks gave back.
func (p *player) sleep(d time.Duration) {
	p.clock.beginSleep(d)
	for {
		slice := p.result.Timeline.slice(d)
		p.clock.Advance(slice)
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
	return p.mishap(fmt.Errorf("others want %s of the card, but this process leaves them %s", units.Size(bytes), units.Size(granted)))
}

// tolerate lets a replay go on after a pause or a resume that lacked room.
func (p *player) tolerate(err error) error {
	if left := (*engine.ResumeError)(nil); errors.As(err, &left) || errors.Is(err, engine.ErrOutOfMemory) {
		p.warn(err)
		return nil
	}
	return err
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
