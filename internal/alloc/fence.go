package alloc

import (
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// A mark stands for the work queued on a lane up to the end of one epoch.
type mark struct {
	lane  *lane
	epoch uint64
}

func (m mark) passed() bool { return m.epoch <= m.lane.finished }

// event is the earliest one that covers the mark, or nil if none is recorded yet.
func (m mark) event() *event {
	for _, e := range m.lane.events {
		if e.epoch >= m.epoch {
			return e
		}
	}
	return nil
}

// A fence is queued work, as at most one mark for each lane.
type fence []mark

func (f *fence) set(from fence) {
	if len(from) == 1 { // much faster than a bulk append
		*f = append((*f)[:0], from[0])
	} else {
		*f = append((*f)[:0], from...)
	}
}

func (f *fence) add(m mark) {
	for i := range *f {
		if have := &(*f)[i]; have.lane == m.lane {
			have.epoch = max(have.epoch, m.epoch)
			return
		}
	}
	*f = append(*f, m)
}

func (f *fence) join(other fence) {
	for _, m := range other {
		f.add(m)
	}
}

// prune drops the marks that have passed, but for the first, which says whose the span is.
func (f *fence) prune() {
	if len(*f) > 1 {
		*f = (*f)[:1+len(slices.DeleteFunc((*f)[1:], mark.passed))]
	}
}

// passed reports whether all the work is known to be done.
func (f fence) passed() bool { return f.clearFor(nil) }

// clearFor reports whether work queued on own from now on needs no wait.
func (f fence) clearFor(own *lane) bool {
	for _, m := range f {
		if m.lane != own && !m.passed() {
			return false
		}
	}
	return true
}

// waitable reports whether there is an event for everything that own would wait for.
func (f fence) waitable(own *lane) bool {
	for _, m := range f {
		if m.lane != own && !m.passed() && m.event() == nil {
			return false
		}
	}
	return true
}

// fenceShared sets the fence of a block that more than one stream may have used, or a graph.
func (fs *fences) fenceShared(s *span, l *lane) {
	a := s.region.arena
	captured := a.reserved && fs.quiet.declared > 0
	marked := l.marked
	own := fs.mark(l)
	if captured && l.capturing && !l.lasting {
		// Captured work does not run, and this stream will get no event later.
		l.marked, own = marked, mark{l, marked}
	}
	s.fence.add(own)
	for i, m := range s.fence {
		if m.lane == l {
			s.fence[0], s.fence[i] = m, s.fence[0]
		}
	}
	s.fence.prune()
	also := func(user *lane) {
		switch {
		case user == l:
		case captured && user.id&gpu.CapturingID != 0:
			s.fence.add(mark{user, user.marked}) // only to name the stream
		default:
			s.fence.add(fs.markEarlier(user))
		}
	}
	if s.lane.lasting {
		also(s.lane)
	}
	for _, user := range s.users() {
		also(user)
	}
	s.dropUsers()
	if a.reserved && len(s.fence) > 1 && !a.unsettled {
		a.unsettled, fs.ranges.unsettled = true, append(fs.ranges.unsettled, a)
	}
}
