package simgpu

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

type stream struct {
	index     int // in order of creation
	name      string
	timeline  *timeline
	seen      uint64   // the last batch that the engine has seen end, apart from the timeline's
	after     *history // what new work on it runs behind
	idleAt    time.Duration
	capturing bool
	captures  int // counts each beginning and each end
	destroyed bool
}

func (g *GPU) newStream(name string) *stream {
	g.streamsMade++
	return &stream{index: g.streamsMade - 1, name: name, timeline: &g.timeline}
}

// stream finds a stream, which exists from its first mention.
func (g *GPU) stream(handle gpu.Stream) *stream {
	s := g.streams[handle]
	if s == nil {
		s = g.newStream(fmt.Sprintf("stream %d", handle))
		g.streams[handle] = s
	}
	return s
}

// queueable finds a stream on which the engine may queue an event or a wait.
func (g *GPU) queueable(kind Call, handle gpu.Stream) (*stream, error) {
	s := g.stream(handle)
	if s.destroyed {
		return nil, g.refuse("%v on %s, which was destroyed", kind, s.name)
	}
	if s.capturing || (handle == 0 && len(g.capturing) > 0) {
		return nil, gpu.ErrCapturing
	}
	return s, nil
}

func (g *GPU) newEvent(s *stream) gpu.Event {
	g.driverTime += recordEventCost
	g.lastHandle++
	event := gpu.Event(g.lastHandle)
	g.events[event] = s.mark()
	return event
}

// onEvent runs a driver call on an event that must exist.
func (d *device) onEvent(kind Call, event gpu.Event, run func(mark) error) error {
	return d.call(kind, func() error {
		m, ok := d.events[event]
		if !ok {
			return d.refuse("%v of unknown event %d", kind, event)
		}
		return run(m)
	})
}

func (d *device) StreamID(handle gpu.Stream) (id uint64, err error) {
	err = d.call(StreamID, func() error {
		s := d.stream(handle)
		if s.destroyed {
			return d.refuse("StreamID of %s, which was destroyed", s.name)
		}
		id = uint64(s.index)
		if s.capturing {
			id |= gpu.CapturingID // as on a card, where asking for the true id breaks the capture
		}
		return nil
	})
	return id, err
}

func (d *device) RecordEvent(handle gpu.Stream) (event gpu.Event, err error) {
	err = d.call(RecordEvent, func() error {
		s, err := d.queueable(RecordEvent, handle)
		if err == nil {
			event = d.newEvent(s)
		}
		return err
	})
	return event, err
}

func (d *device) Copy(to, from gpu.Ptr, size uint64) (event gpu.Event, err error) {
	err = d.call(Copy, func() error {
		if !d.claim(d.copier, from, size) || !d.claim(d.copier, to, size) {
			return fmt.Errorf("Copy of %d bytes from %#x to %#x: not all of it is mapped", size, from, to)
		}
		d.program.copied(to, from, size)
		d.occupy(d.copier, from, size)
		d.occupy(d.copier, to, size)
		event = d.queueOnCopier(perGiB(copyAGiB, size))
		return nil
	})
	return event, err
}

func (d *device) Zero(at gpu.Ptr, size uint64) (event gpu.Event, err error) {
	err = d.call(Zero, func() error {
		if !d.claim(d.copier, at, size) {
			return fmt.Errorf("Zero of %d bytes at %#x: not all of it is mapped", size, at)
		}
		d.occupy(d.copier, at, size)
		event = d.queueOnCopier(perGiB(zeroAGiB, size))
		return nil
	})
	return event, err
}

func (g *GPU) queueOnCopier(took time.Duration) gpu.Event {
	g.driverTime += took
	g.copier.busyUntil(later(max(g.copier.idleAt, g.driver.clock.Elapsed()), took))
	return g.newEvent(g.copier)
}

func (d *device) EventDone(event gpu.Event) (done bool, err error) {
	err = d.onEvent(EventDone, event, func(m mark) error {
		d.driverTime += queryEventCost
		if done = m.doneAt <= d.driver.clock.Elapsed(); done {
			m.see()
		}
		return nil
	})
	return done, err
}

func (d *device) WaitEvent(ctx context.Context, event gpu.Event) error {
	return d.onEvent(WaitEvent, event, func(m mark) error {
		if m.doneAt > d.driver.clock.Elapsed() && ctx.Err() != nil {
			return ctx.Err()
		}
		d.driver.clock.skipTo(m.doneAt)
		m.see()
		return nil
	})
}

func (d *device) StreamWait(handle gpu.Stream, event gpu.Event) error {
	return d.onEvent(StreamWait, event, func(m mark) error {
		s, err := d.queueable(StreamWait, handle)
		if err == nil {
			d.driverTime += recordEventCost
			s.waitFor(m)
		}
		return err
	})
}

func (d *device) ReleaseEvent(event gpu.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, ok := d.events[event]; !ok {
		d.violate("ReleaseEvent of unknown event %d", event)
	}
	delete(d.events, event)
}

func (d *device) Synchronize() error {
	return d.call(Synchronize, func() error {
		if err := d.breakCapture(Synchronize); err != nil {
			return err
		}
		d.driver.clock.skipTo(d.timeline.idleAt)
		d.timeline.see(d.timeline.cut())
		return nil
	})
}

// breakCapture refuses a call that looks at all the context's work, if a stream is being captured.
func (g *GPU) breakCapture(kind Call) error {
	if len(g.capturing) > 0 {
		return g.refuse("%v broke the capture on %s", kind, g.capturing[0].name)
	}
	return nil
}

// Follow makes a stream's later work wait for what is queued on an earlier one,
// as a program does before it hands a block from one to the other.
func (g *GPU) Follow(stream, earlier gpu.Stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.program.catchUp()
	g.stream(stream).waitFor(g.stream(earlier).mark())
}

// BeginCapture sends a stream's work into a graph. Until EndCapture, events and
// waits on it and on the default stream get gpu.ErrCapturing.
func (g *GPU) BeginCapture(stream gpu.Stream) { g.setCapturing(stream, true) }

// EndCapture ends what BeginCapture began.
func (g *GPU) EndCapture(stream gpu.Stream) { g.setCapturing(stream, false) }

func (g *GPU) setCapturing(handle gpu.Stream, capturing bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.stream(handle); s.capturing != capturing {
		s.capturing = capturing
		s.captures++
		if capturing {
			g.capturing = append(g.capturing, s)
		} else {
			g.capturing = slices.DeleteFunc(g.capturing, func(other *stream) bool { return other == s })
		}
	}
}

// DestroyStream makes any call on the handle a violation. Queued work goes on.
func (g *GPU) DestroyStream(stream gpu.Stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stream(stream).destroyed = true
}

// CreateStream gives a handle to a new stream, as a driver does after
// DestroyStream. A handle that is mentioned for the first time needs no such call.
func (g *GPU) CreateStream(stream gpu.Stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.streams, stream)
}
