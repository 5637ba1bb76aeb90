package simgpu

import "time"

// This file says which work is sure to end before which. Waits order it, and so does the CPU's seeing it end.

// A timeline numbers the work on one card in batches: each mark ends one and starts the next.
// All streams share the numbers, so that one of them can stand for all the work so far.
type timeline struct {
	batch  uint64        // the one being queued, from 1
	seen   uint64        // the last batch that the engine has seen end on every stream
	idleAt time.Duration // of every stream
}

// cut ends the batch that is being queued, and returns its number.
func (t *timeline) cut() uint64 {
	t.batch++
	return t.batch - 1
}

func (t *timeline) see(number uint64) { t.seen = max(t.seen, number) }

// A batch is some of one stream's work.
type batch struct {
	stream *stream
	number uint64
}

// queueing is the batch that new work joins.
func (s *stream) queueing() batch { return batch{s, s.timeline.batch} }

func (s *stream) busyUntil(moment time.Duration) {
	s.idleAt, s.timeline.idleAt = max(s.idleAt, moment), max(s.timeline.idleAt, moment)
}

func (b batch) seenDone() bool { return b.number <= max(b.stream.seen, b.stream.timeline.seen) }

func (b batch) see() { b.stream.seen = max(b.stream.seen, b.number) }

// precedes reports whether the batch ends before new work on s starts. A nil s is the CPU.
func (b batch) precedes(s *stream) bool {
	if s == nil {
		return b.seenDone()
	}
	return b.stream == s || b.seenDone() || s.after.has(b)
}

// A mark is what an event stands for: a batch, and all that it runs behind.
type mark struct {
	batch
	after  *history
	doneAt time.Duration
}

func (s *stream) mark() mark { return mark{batch{s, s.timeline.cut()}, s.after, s.idleAt} }

// covers reports whether a batch has ended by the time that the mark is reached.
func (m mark) covers(b batch) bool {
	return (b.stream == m.stream && b.number <= m.number) || b.seenDone() || m.after.has(b)
}

// see notes that the engine knows the marked work to be done.
func (m mark) see() {
	m.batch.see()
	m.after.see()
}

func (s *stream) waitFor(m mark) {
	s.busyUntil(m.doneAt)
	if !m.precedes(s) {
		s.after = wait{s, m}.join(s.after, m.after).with(m.batch, m.stream.index, s.queueing())
	}
}
