package alloc

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

// errStartOver tells a request that the lock was let go, so its plan is void.
var errStartOver = errors.New("the pool changed during a wait")

// order puts the request's stream behind a waitable fence. A stream under
// capture cannot wait on the GPU, so then the CPU does and the request starts over.
func (p *pool) order(ctx context.Context, r *request, f fence) error {
	for _, m := range f {
		if m.lane == r.lane || m.passed() {
			continue
		}
		err := p.device.StreamWait(r.Stream, m.event().handle)
		if errors.Is(err, ErrCapturing) {
			return p.awaitAndStartOver(ctx, f)
		}
		if err != nil {
			return fmt.Errorf("making stream %#x wait: %w", uint64(r.Stream), err)
		}
	}
	return nil
}

func (p *pool) awaitAndStartOver(ctx context.Context, f fence) error {
	if err := p.await(ctx, f); err != nil {
		return err
	}
	return errStartOver
}

// await blocks until a fence has passed, without holding the lock. Work that
// has no event is waited for with the whole context or, during a capture, not at all.
func (p *pool) await(ctx context.Context, f fence) error {
	for _, m := range slices.Clone(f) {
		if m.passed() {
			continue
		}
		if m.event() == nil && p.maySynchronize() && !m.passed() && m.event() == nil {
			return p.synchronize()
		}
		e := m.event()
		if e == nil || m.passed() {
			continue
		}
		e.holders++
		err := p.unlocked(func() error { return p.device.WaitEvent(ctx, e.handle) })
		p.fences.letGo(e)
		if err != nil {
			return fmt.Errorf("waiting for queued work: %w", err)
		}
		p.fences.finish(m.lane, e.epoch)
	}
	return nil
}

// maySynchronize polls the lanes, and reports whether no capture is known to be going on.
func (p *pool) maySynchronize() bool {
	p.fences.pollLanes()
	may := p.quiet.captures == 0 && (len(p.quiet.peers) == 0 || p.engine.captures.Load() == 0)
	// A lasting stream that took no event is under a capture that nobody declared.
	p.fences.eachLane(func(l *lane) { may = may && (!l.lasting || l.ended || !l.unsealed()) })
	return may
}

// synchronize waits for the whole context, without holding the lock. Ask maySynchronize first.
func (p *pool) synchronize() error {
	var all fence
	p.fences.eachLane(func(l *lane) {
		all = append(all, mark{l, l.epoch})
		l.epoch++
	})
	quarantined := slices.Clone(p.pages.quarantine)
	p.synchronizing.RLock()
	err := p.unlocked(func() error {
		defer p.synchronizing.RUnlock()
		return p.device.Synchronize()
	})
	if err != nil {
		return fmt.Errorf("waiting for the device: %w", err)
	}
	for _, m := range all {
		p.fences.finish(m.lane, m.epoch)
	}
	p.pages.quarantine = slices.DeleteFunc(p.pages.quarantine, func(pg *page) bool {
		over := slices.Contains(quarantined, pg)
		if over {
			p.pages.putSpare(pg)
		}
		return over
	})
	return nil
}

// fenceShared sets the fence of a block that more than one stream may have used, or a graph.
func (fs *fences) fenceShared(s *span, l *lane) {
	a := s.region.arena
	captured := a.reserved && fs.quiet.captures > 0
	marked := l.marked
	own := fs.mark(l)
	if captured && l.capturing {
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
		case captured && !user.lasting:
			s.fence.add(mark{user, user.marked}) // only to name the stream
		default:
			s.fence.add(fs.markEarlier(user))
		}
	}
	if s.lane.lasting {
		also(s.lane)
	}
	for _, user := range s.users() {
		user.users--
		also(user)
	}
	if s.uses != nil {
		*s.uses = (*s.uses)[:0]
	}
}
