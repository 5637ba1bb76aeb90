package simgpu

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// A stream's work is numbered in batches: each mark ends one and starts the next.
type stream struct {
	index int
	name  string
	batch uint64 // the one being queued, from 1
	seen  uint64 // the last batch that the engine has seen end
	// after is a vector clock, in order of index: each stream's last batch that new work on this
	// one runs behind, unless it was seen done. Marks share it, so it is replaced, not changed.
	after     []batch
	idleAt    time.Duration
	capturing bool
	captures  int // counts each beginning and each end
	destroyed bool
}

// A batch is some of one stream's work.
type batch struct {
	stream *stream
	number uint64
}

func (b batch) seenDone() bool { return b.number <= b.stream.seen }

// precedes reports whether the batch ends before new work on s starts. A nil s is the CPU.
func (b batch) precedes(s *stream) bool {
	if b.stream == s || b.seenDone() {
		return true
	}
	if s == nil {
		return false
	}
	at, found := slices.BinarySearchFunc(s.after, b, byStream)
	return found && b.number <= s.after[at].number
}

func byStream(a, b batch) int { return cmp.Compare(a.stream.index, b.stream.index) }

// A mark is what an event stands for: a batch, and all that it runs behind.
type mark struct {
	batch
	after  []batch
	doneAt time.Duration
}

func (s *stream) mark() mark {
	s.batch++
	return mark{batch{s, s.batch - 1}, s.after, s.idleAt}
}

func (s *stream) waitFor(m mark) {
	s.idleAt = max(s.idleAt, m.doneAt)
	if m.precedes(s) {
		return
	}
	after := slices.DeleteFunc(slices.Concat(s.after, m.after, []batch{m.batch}), batch.seenDone)
	slices.SortFunc(after, func(a, b batch) int { return cmp.Or(byStream(a, b), cmp.Compare(b.number, a.number)) })
	s.after = slices.CompactFunc(after, func(a, b batch) bool { return a.stream == b.stream })
}

// see notes that the engine knows the marked work to be done.
func (g *GPU) see(m mark) {
	if m.seenDone() {
		return
	}
	m.stream.seen = m.number
	for _, b := range m.after {
		b.stream.seen = max(b.stream.seen, b.number)
	}
}

func (g *GPU) newStream(name string) *stream {
	s := &stream{index: len(g.all), name: name, batch: 1}
	g.all = append(g.all, s)
	return s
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
	if s.capturing || (handle == 0 && g.capturing > 0) {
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
	g.copier.idleAt = later(max(g.copier.idleAt, g.driver.clock.Elapsed()), took)
	return g.newEvent(g.copier)
}

func (d *device) EventDone(event gpu.Event) (done bool, err error) {
	err = d.onEvent(EventDone, event, func(m mark) error {
		d.driverTime += queryEventCost
		if done = m.doneAt <= d.driver.clock.Elapsed(); done {
			d.see(m)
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
		d.see(m)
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
		for _, s := range d.all {
			d.driver.clock.skipTo(s.idleAt)
			d.see(s.mark())
		}
		return nil
	})
}

// breakCapture refuses a call that looks at all the context's work, if a stream is being captured.
func (g *GPU) breakCapture(kind Call) error {
	if at := slices.IndexFunc(g.all, func(s *stream) bool { return s.capturing }); at >= 0 {
		return g.refuse("%v broke the capture on %s", kind, g.all[at].name)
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
func (g *GPU) BeginCapture(stream gpu.Stream) { g.setCapturing(stream, true, 1) }

// EndCapture ends what BeginCapture began.
func (g *GPU) EndCapture(stream gpu.Stream) { g.setCapturing(stream, false, -1) }

func (g *GPU) setCapturing(handle gpu.Stream, capturing bool, change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.stream(handle); s.capturing != capturing {
		s.capturing = capturing
		s.captures++
		g.capturing += change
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
