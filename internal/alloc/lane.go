package alloc

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

const (
	unlisted = -1
	// maxLaneEvents bounds a lane's events when the CPU runs far ahead of the GPU.
	maxLaneEvents = 64
	// laneSweepFloor is how many lanes there may be before finished ones are dropped.
	laneSweepFloor = 16
)

// fences knows which queued work may still touch a range of addresses. The pool's lock guards it.
type fences struct {
	*card
	quiet  *quiet
	ranges *ranges // which files free spans by lane

	lanes       []*lane            // nil where one was dropped
	vacant      []int              // those positions
	pending     []*lane            // with work that is not known to be done, and some without
	byHandle    map[Stream][]*lane // those not ended
	lasting     map[Stream]*lane   // nil until first used
	passing     map[uint64]*lane   // the others, by the driver's id
	anyStream   lane               // for work that only a wait for the whole context covers
	lastLane    *lane
	laneNumbers uint64
	laneSweepAt int
}

func (fs *fences) init(c *card, q *quiet, rs *ranges) {
	*fs = fences{
		card: c, quiet: q, ranges: rs, passing: map[uint64]*lane{}, byHandle: map[Stream][]*lane{}, laneSweepAt: laneSweepFloor,
		anyStream: lane{position: unlisted, epoch: 1, ended: true},
	}
	fs.lastLane = fs.newLane(0)
	fs.lastLane.lasting = true
	fs.lasting = map[Stream]*lane{0: fs.lastLane}
}

// A lane is the engine's record of one stream. Its time is cut into epochs by
// events. A free on a lasting stream only notes the epoch, and the event is
// recorded when somebody needs it; any other stream may be gone by then, so it
// gets an event at each free.
type lane struct {
	stream    Stream
	id        uint64 // the driver's, for a lane that is not lasting
	number    uint64 // in order of first use
	position  int    // in fences.lanes, or unlisted
	lasting   bool
	ended     bool // its stream must not be touched any more
	capturing bool // it refused its last event for that reason
	pending   bool // it is in fences.pending
	users     int  // the live blocks that name it through RecordStream

	epoch    uint64 // the open one, from 1
	marked   uint64 // the last that a mark was made in
	sealed   uint64 // the last that an event was recorded for
	finished uint64 // the last whose work is known to be done
	events   []*event

	seats map[*arena]struct{} // where it has an index
}

type event struct {
	handle  Event
	epoch   uint64
	holders int // its lane, and the threads waiting for it
}

// unsealed reports whether some mark has neither passed nor an event.
func (l *lane) unsealed() bool { return l.marked > max(l.sealed, l.finished) }

func (fs *fences) newLane(stream Stream) *lane {
	if len(fs.lanes) >= fs.laneSweepAt && len(fs.vacant) == 0 {
		fs.sweepLanes()
	}
	l := &lane{stream: stream, number: fs.laneNumbers, epoch: 1, position: len(fs.lanes)}
	fs.laneNumbers++
	if last := len(fs.vacant) - 1; last >= 0 {
		l.position, fs.vacant = fs.vacant[last], fs.vacant[:last]
	} else {
		fs.lanes = append(fs.lanes, nil)
	}
	fs.lanes[l.position] = l
	fs.byHandle[stream] = append(fs.byHandle[stream], l)
	return l
}

func (fs *fences) forgetHandle(l *lane) {
	others := slices.DeleteFunc(fs.byHandle[l.stream], func(other *lane) bool { return other == l })
	if fs.byHandle[l.stream] = others; len(others) == 0 {
		delete(fs.byHandle, l.stream)
	}
}

// noteWork says that the lane's open epoch has work that somebody will wait for.
func (fs *fences) noteWork(l *lane) {
	if l.marked = l.epoch; !l.pending {
		l.pending, fs.pending = true, append(fs.pending, l)
	}
}

func (fs *fences) eachLane(visit func(*lane)) {
	visit(&fs.anyStream)
	for _, l := range fs.lanes {
		if l != nil {
			visit(l)
		}
	}
}

// laneOf calls the driver only for a stream that is not lasting.
func (fs *fences) laneOf(stream Stream) (*lane, error) {
	if l := fs.lastLane; l.stream == stream && !l.ended {
		return l, nil
	}
	if l, lasting := fs.lasting[stream]; lasting {
		if l == nil {
			l = fs.newLane(stream)
			l.lasting = true
			fs.lasting[stream] = l
		}
		fs.lastLane = l
		return l, nil
	}
	id, err := fs.device.StreamID(stream)
	if err != nil {
		return nil, fmt.Errorf("stream %#x: %w", uint64(stream), err)
	}
	if id&gpu.CapturingID != 0 {
		fs.quiet.watchIfUndeclared(stream)
	}
	l := fs.passing[id]
	if l == nil {
		l = fs.newLane(stream)
		l.id = id
		fs.passing[id] = l
	}
	if l.stream != stream {
		fs.forgetHandle(l)
		l.stream, fs.byHandle[stream] = stream, append(fs.byHandle[stream], l)
	}
	return l, nil
}

// laneOrAny is laneOf for calls that must not fail: work on a stream that
// cannot be told is waited for with the whole context.
func (fs *fences) laneOrAny(stream Stream) *lane {
	l, err := fs.laneOf(stream)
	if err != nil {
		fs.log.Warn("cannot tell the stream; its block is reused only once the device has been idle", "error", err)
		return &fs.anyStream
	}
	return l
}

// mark stands for the work queued so far on a stream that the caller is using.
func (fs *fences) mark(l *lane) mark {
	m := mark{l, l.epoch}
	fs.noteWork(l)
	if !l.lasting && !l.ended {
		fs.seal(l)
	}
	return m
}

// markEarlier is mark for a stream that the caller named some time ago.
func (fs *fences) markEarlier(l *lane) mark {
	switch {
	case l.ended && l != &fs.anyStream:
		return mark{l, l.marked}
	case l.lasting || l.ended || fs.isStill(l):
		return fs.mark(l)
	}
	return fs.mark(&fs.anyStream)
}

// seal ends the open epoch with an event. If that fails the epoch stays open,
// for a later event or a wait for the whole context.
func (fs *fences) seal(l *lane) {
	if len(l.events) == maxLaneEvents {
		if fs.poll(l); len(l.events) == maxLaneEvents {
			fs.letGo(l.events[maxLaneEvents/2]) // the next one covers its marks too
			l.events = slices.Delete(l.events, maxLaneEvents/2, maxLaneEvents/2+1)
		}
	}
	handle, err := fs.device.RecordEvent(l.stream)
	if l.capturing = errors.Is(err, ErrCapturing); err != nil {
		return
	}
	l.events = append(l.events, &event{handle: handle, epoch: l.epoch, holders: 1})
	l.sealed = l.epoch
	l.epoch++
}

func (fs *fences) poll(l *lane) {
	finished := l.finished
	for _, e := range l.events {
		if done, err := fs.device.EventDone(e.handle); err != nil || !done {
			break
		}
		finished = e.epoch
	}
	fs.finish(l, finished)
}

func (fs *fences) finish(l *lane, epoch uint64) {
	l.finished = max(l.finished, epoch)
	n := 0
	for ; n < len(l.events) && l.events[n].epoch <= l.finished; n++ {
		fs.letGo(l.events[n])
	}
	l.events = slices.Delete(l.events, 0, n)
}

func (fs *fences) letGo(e *event) {
	if e.holders--; e.holders == 0 {
		fs.device.ReleaseEvent(e.handle)
	}
}

// pollLanes records the events that were put off, and learns which work is done.
func (fs *fences) pollLanes() {
	fs.pending = slices.DeleteFunc(fs.pending, func(l *lane) bool {
		if l.lasting && !l.ended && l.unsealed() && fs.quiet.mayRecord() {
			fs.seal(l)
		}
		fs.poll(l)
		l.pending = l.unsealed() || len(l.events) > 0
		return !l.pending
	})
}

// endStream records the last event of a stream that is about to be destroyed.
// The handle may have several lanes: kept and not, during a capture and outside.
func (fs *fences) endStream(stream Stream) {
	delete(fs.lasting, stream)
	for _, l := range fs.byHandle[stream] {
		if fs.passing[l.id] == l {
			delete(fs.passing, l.id)
		}
		if l.users > 0 || l.lasting {
			fs.noteWork(l) // for the live blocks that it has used
		}
		if l.unsealed() && (l.lasting || fs.isStill(l)) {
			fs.seal(l)
		}
		l.ended = true
		fs.record(Step{Kind: StepStreamDone, Stream: l.number})
	}
	delete(fs.byHandle, stream)
}

// isStill reports whether a handle names the lane's stream here and now. The
// per-thread default stream is another one on each thread.
func (fs *fences) isStill(l *lane) bool {
	id, err := fs.device.StreamID(l.stream)
	return err == nil && id == l.id
}

// sweepLanes drops the lanes of streams that may be gone and whose work is
// done, so that a program that makes streams all day does not pile them up.
func (fs *fences) sweepLanes() {
	var dropped []*lane
	capturing := fs.quiet.capturing()
	for _, l := range fs.lanes {
		fs.poll(l)
		needed := (l.lasting || l.users > 0) && !l.ended
		if !capturing && !needed && l.marked <= l.finished {
			dropped = append(dropped, l)
		}
	}
	for _, l := range dropped {
		if !l.ended { // its number is not used again
			fs.record(Step{Kind: StepStreamDone, Stream: l.number})
		}
		fs.ranges.forget(l)
		if fs.passing[l.id] == l {
			delete(fs.passing, l.id)
		}
		fs.forgetHandle(l)
		fs.vacant = append(fs.vacant, l.position)
		fs.lanes[l.position], l.position, l.pending = nil, unlisted, false
	}
	fs.pending = slices.DeleteFunc(fs.pending, func(l *lane) bool { return !l.pending })
	fs.laneSweepAt = max(laneSweepFloor, 2*(len(fs.lanes)-len(dropped)))
	fs.ranges.tidy()
}

// eventless reports whether free memory may be out of reach until a wait for the whole context.
func (fs *fences) eventless() bool {
	return slices.ContainsFunc(fs.pending, (*lane).unsealed)
}

// cutAll ends the epoch of every lane that has work, and returns the work queued so far.
func (fs *fences) cutAll() (all fence) {
	for _, l := range fs.pending {
		all = append(all, mark{l, l.epoch})
		l.epoch++
	}
	return all
}
