package replay

import (
	"time"

	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// Buckets is the most that a series has: about one for each pixel of a plot.
const Buckets = 900

// A Timeline is a replay's memory in a fixed number of buckets, however long
// the trace. Each keeps its extremes, so no peak is lost. A nil one ignores samples.
type Timeline struct {
	// ByTime is empty for a trace in which no time passes.
	ByTime, BySteps Series
}

// A Sample is memory at one moment.
type Sample struct{ Live, Held, Host uint64 }

// A Bucket is the most of each figure over a stretch, and the least that was live.
type Bucket struct {
	Sample
	LeastLive uint64
	Refusals  int
}

// A Series spreads a length, in nanoseconds or in steps, over its buckets.
type Series struct {
	Length  int64
	Buckets []Bucket

	reached int // the buckets before it have begun
	last    Sample
	lasts   bool // a sample holds until the next: true by time, false by steps
}

func newTimeline(t *trace.Trace) *Timeline {
	line := &Timeline{BySteps: Series{Length: t.Steps, Buckets: make([]Bucket, min(t.Steps, Buckets))}}
	if t.Duration > 0 {
		line.ByTime = Series{Length: int64(t.Duration), Buckets: make([]Bucket, Buckets), lasts: true}
	}
	return line
}

// Index is the bucket that a position falls in.
func (s *Series) Index(position int64) int {
	return min(int((float64(position)+0.5)*float64(len(s.Buckets))/float64(s.Length)), len(s.Buckets)-1)
}

func (s *Series) sample(position int64, now Sample) {
	if len(s.Buckets) == 0 {
		return
	}
	index := s.Index(position)
	if !s.lasts {
		s.last = now
	}
	for ; s.reached <= index; s.reached++ {
		b := &s.Buckets[s.reached]
		b.Sample, b.LeastLive = s.last, s.last.Live
	}
	b := &s.Buckets[index]
	b.Live, b.Held, b.Host = max(b.Live, now.Live), max(b.Held, now.Held), max(b.Host, now.Host)
	b.LeastLive = min(b.LeastLive, now.Live)
	s.last = now
}

func (s *Series) refuse(position int64) {
	if len(s.Buckets) > 0 {
		s.Buckets[s.Index(position)].Refusals++
	}
}

func (t *Timeline) sample(at time.Duration, step int64, now Sample) {
	if t != nil {
		t.ByTime.sample(int64(at), now)
		t.BySteps.sample(step, now)
	}
}

func (t *Timeline) refuse(at time.Duration, step int64) {
	if t != nil {
		t.ByTime.refuse(int64(at))
		t.BySteps.refuse(step)
	}
}

// slice is how much of a sleep may pass before the next sample.
func (t *Timeline) slice(d time.Duration) time.Duration {
	if t == nil {
		return d
	}
	return min(d, time.Duration(t.ByTime.Length/Buckets+1))
}
