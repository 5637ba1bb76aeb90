package alloc

import (
	"errors"
	"fmt"
	"slices"
)

const (
	unlisted = -1
	// maxLaneEvents bounds a lane's events when the CPU runs far ahead of the GPU.
	maxLaneEvents = 64
	// laneSweepFloor is how many lanes there may be before finished ones are dropped.
	laneSweepFloor = 16
)

// A lane is the engine's record of one stream. Its time is cut into epochs by
// events. A free on a lasting stream only notes the epoch, and the event is
// recorded when somebody needs it; any other stream may be gone by then, so it
// gets an event at each free.
type lane struct {
	stream    Stream
	id        uint64 // the driver's, for a lane that is not lasting
	number    uint64 // in order of first use
	position  int    // in pool.lanes, or unlisted
	lasting   bool
	ended     bool // its stream must not be touched any more
	capturing bool // it is not lasting, and refused its last event for that reason
	users     int  // the live blocks that name it through RecordStream

	epoch    uint64 // the open one, from 1
	marked   uint64 // the last that a mark was made in
	sealed   uint64 // the last that an event was recorded for
	finished uint64 // the last whose work is known to be done
	events   []*event
}

type event struct {
	handle  Event
	epoch   uint64
	holders int // its lane, and the threads waiting for it
}

// unsealed reports whether some mark has neither passed nor an event.
func (l *lane) unsealed() bool { return l.marked > max(l.sealed, l.finished) }

func (p *pool) newLane(stream Stream) *lane {
	if len(p.lanes) >= p.laneSweepAt && !slices.Contains(p.lanes, nil) {
		p.sweepLanes()
	}
	l := &lane{stream: stream, number: p.laneNumbers, epoch: 1}
	p.laneNumbers++
	if l.position = slices.Index(p.lanes, nil); l.position < 0 {
		l.position = len(p.lanes)
		p.lanes = append(p.lanes, nil)
	}
	p.lanes[l.position] = l
	return l
}

func (p *pool) eachLane(visit func(*lane)) {
	visit(&p.anyStream)
	for _, l := range p.lanes {
		if l != nil {
			visit(l)
		}
	}
}

// laneOf calls the driver only for a stream that is not lasting.
func (p *pool) laneOf(stream Stream) (*lane, error) {
	if l := p.lastLane; l.stream == stream && !l.ended {
		return l, nil
	}
	if l, lasting := p.lasting[stream]; lasting {
		if l == nil {
			l = p.newLane(stream)
			l.lasting = true
			p.lasting[stream] = l
		}
		p.lastLane = l
		return l, nil
	}
	id, err := p.device.StreamID(stream)
	if err != nil {
		return nil, fmt.Errorf("stream %#x: %w", uint64(stream), err)
	}
	l := p.passing[id]
	if l == nil {
		l = p.newLane(stream)
		l.id = id
		p.passing[id] = l
	}
	l.stream = stream
	return l, nil
}

// laneOrAny is laneOf for calls that must not fail: work on a stream that
// cannot be told is waited for with the whole context.
func (p *pool) laneOrAny(stream Stream) *lane {
	l, err := p.laneOf(stream)
	if err != nil {
		p.log.Warn("cannot tell the stream; its block is reused only once the device has been idle", "error", err)
		return &p.anyStream
	}
	return l
}

// mark stands for the work queued so far on a stream that the caller is using.
func (p *pool) mark(l *lane) mark {
	m := mark{l, l.epoch}
	l.marked = l.epoch
	if !l.lasting && !l.ended {
		p.seal(l)
	}
	return m
}

// markEarlier is mark for a stream that the caller named some time ago.
func (p *pool) markEarlier(l *lane) mark {
	switch {
	case l.ended && l != &p.anyStream:
		return mark{l, l.marked}
	case l.lasting || l.ended || p.isStill(l):
		return p.mark(l)
	}
	return p.mark(&p.anyStream)
}

// seal ends the open epoch with an event. If that fails the epoch stays open,
// for a later event or a wait for the whole context.
func (p *pool) seal(l *lane) {
	if len(l.events) == maxLaneEvents {
		if p.poll(l); len(l.events) == maxLaneEvents {
			p.letGo(l.events[maxLaneEvents/2]) // the next one covers its marks too
			l.events = slices.Delete(l.events, maxLaneEvents/2, maxLaneEvents/2+1)
		}
	}
	handle, err := p.device.RecordEvent(l.stream)
	if l.capturing = errors.Is(err, ErrCapturing) && !l.lasting; err != nil {
		return
	}
	l.events = append(l.events, &event{handle: handle, epoch: l.epoch, holders: 1})
	l.sealed = l.epoch
	l.epoch++
}

func (p *pool) poll(l *lane) {
	finished := l.finished
	for _, e := range l.events {
		if done, err := p.device.EventDone(e.handle); err != nil || !done {
			break
		}
		finished = e.epoch
	}
	p.finish(l, finished)
}

func (p *pool) finish(l *lane, epoch uint64) {
	l.finished = max(l.finished, epoch)
	n := 0
	for ; n < len(l.events) && l.events[n].epoch <= l.finished; n++ {
		p.letGo(l.events[n])
	}
	l.events = slices.Delete(l.events, 0, n)
}

func (p *pool) letGo(e *event) {
	if e.holders--; e.holders == 0 {
		p.device.ReleaseEvent(e.handle)
	}
}

// pollLanes records the events that were put off, and learns which work is done.
// During a capture any stream may join it at any moment, so nothing is recorded.
func (p *pool) pollLanes() {
	p.eachLane(func(l *lane) {
		if l.lasting && !l.ended && l.unsealed() && p.captures == 0 {
			p.seal(l)
		}
		p.poll(l)
	})
}

// endStream records the last event of a stream that is about to be destroyed.
// The handle may have several lanes: kept and not, during a capture and outside.
func (p *pool) endStream(stream Stream) {
	delete(p.lasting, stream)
	p.eachLane(func(l *lane) {
		if l.stream != stream || l.ended {
			return
		}
		if p.passing[l.id] == l {
			delete(p.passing, l.id)
		}
		if l.users > 0 || l.lasting {
			l.marked = l.epoch // for the live blocks that it has used
		}
		if l.unsealed() && (l.lasting || p.isStill(l)) {
			p.seal(l)
		}
		l.ended = true
	})
}

// isStill reports whether a handle names the lane's stream here and now. The
// per-thread default stream is another one on each thread.
func (p *pool) isStill(l *lane) bool {
	id, err := p.device.StreamID(l.stream)
	return err == nil && id == l.id
}

// sweepLanes drops the lanes of streams that may be gone and whose work is
// done, so that a program that makes streams all day does not pile them up.
// Their free spans are filed as idle by the next tidy.
func (p *pool) sweepLanes() {
	kept := 0
	for position, l := range p.lanes {
		p.poll(l)
		if p.captures > 0 || ((l.lasting || l.users > 0) && !l.ended) || l.marked > l.finished {
			kept++
			continue
		}
		for _, a := range p.arenas {
			if x := a.ownIndex(l); x != nil {
				x.each(0, p.loosen)
				a.byLane[position] = nil
				a.laneCount--
			}
		}
		if p.passing[l.id] == l {
			delete(p.passing, l.id)
		}
		p.lanes[position], l.position = nil, unlisted
	}
	p.laneSweepAt = max(laneSweepFloor, 2*kept)
	p.tidy()
}
