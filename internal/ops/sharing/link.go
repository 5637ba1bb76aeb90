package sharing

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/gpu/nvml"
	"github.com/gpupolicy/gpupolicy/internal/ops/socket"
)

const (
	// startTime is for a new arbiter, which may have to compile its policy.
	startTime = 15 * time.Second
	// A member that waits asks for a sign of life at each askEvery, and gives the arbiter up after mostUnanswered.
	askEvery       = time.Second
	mostUnanswered = 5
)

// A Link is a member's connection, an alloc.Arbiter. It rejoins whichever arbiter comes next, and starts one if it may.
type Link struct {
	folder string
	wish   Wish
	log    hclog.Logger
	engine *alloc.Engine

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	outbox  atomic.Pointer[outbox] // of the latest connection
}

// NewLink does nothing until Serve is called.
func NewLink(folder string, wish Wish, log hclog.Logger) *Link {
	l := &Link{folder: folder, wish: wish, log: log}
	l.ctx, l.stop = context.WithCancel(context.Background())
	return l
}

// Name is what the member is called.
func (l *Link) Name() string { return l.wish.Name }

// Look implements alloc.Arbiter.
func (l *Link) Look(device int) (card alloc.DeviceInfo, free *uint64, err error) {
	found, err := cudriver.FindDevice(device)
	if err == nil {
		err = found.TryHostPagesWithoutContext()
	}
	if err != nil {
		return card, nil, err
	}
	cards, _ := nvml.Cards() // without NVML, the other members' word on what is free stands
	for _, seen := range cards {
		if seen.UUID == found.UUID && seen.Total != 0 {
			free = new(uint64)
			*free = min(seen.Free, found.Total)
		}
	}
	return alloc.DeviceInfo{Name: found.Name, UUID: found.UUID, Total: found.Total, HostPages: found.HostPages}, free, nil
}

// Tell implements alloc.Arbiter.
func (l *Link) Tell(device int, demand alloc.Demand) {
	l.outbox.Load().put(update{Device: device, Demand: &demand})
}

// Serve keeps an engine joined until Close. It returns once it has joined, has failed to for the first time,
// or is interrupted, as in alloc.Wiring.
func (l *Link) Serve(engine *alloc.Engine, interrupted func() bool) {
	l.engine = engine
	tried := make(chan struct{})
	l.running.Go(func() { l.keepJoined(sync.OnceFunc(func() { close(tried) })) })
	for interrupted == nil || !interrupted() {
		select {
		case <-tried:
			return
		case <-time.After(alloc.InterruptLook):
		}
	}
}

// Close leaves the arbiter, and lets every thread that waits for it go on.
func (l *Link) Close() {
	l.stop()
	l.running.Wait()
}

func (l *Link) keepJoined(tried func()) {
	defer tried()
	const firstRest, longestRest = 100 * time.Millisecond, 5 * time.Second
	for rest, warned := firstRest, false; l.ctx.Err() == nil; rest = min(2*rest, longestRest) {
		s, err := l.join()
		if err == nil {
			began := time.Now()
			if err = l.exchange(s, tried); time.Since(began) > longestRest {
				rest, warned = firstRest, false
			}
		}
		if tried(); !warned && l.ctx.Err() == nil {
			warned = true
			l.log.Warn("this process has no arbiter, so it goes on under its own policy until it finds one", "cause", err)
		}
		l.sleep(rest/2 + rand.N(rest)) // so that the members of a dead arbiter do not all start one
	}
}

func (l *Link) sleep(d time.Duration) {
	select {
	case <-l.ctx.Done():
	case <-time.After(d):
	}
}

func (l *Link) join() (*session, error) {
	var startedAt time.Time
	for end := time.Now().Add(startTime); ; l.sleep(20 * time.Millisecond) {
		s, _, err := open(l.ctx, l.folder, request{Op: opJoin, Wish: l.wish})
		// One that hangs up in mid-greeting was just leaving.
		absent := errors.Is(err, ErrNoArbiter) || errors.Is(err, socket.ErrEnded) || isHangUp(err)
		if !absent || l.ctx.Err() != nil || time.Now().After(end) {
			return s, err
		}
		if time.Since(startedAt) > time.Second && !isLocked(l.folder) {
			if cause := startArbiter(l.folder); cause != nil {
				return nil, errors.Join(err, cause)
			}
			startedAt = time.Now()
		}
	}
}

// exchange carries demands and orders until the connection ends.
func (l *Link) exchange(s *session, joined func()) error {
	ctx, hangUp := context.WithCancelCause(l.ctx)
	context.AfterFunc(ctx, func() {
		// A forked child may have a copy, and closing alone would then leave a ghost of this member with the arbiter.
		_ = s.conn.CloseWrite()
		s.conn.Close()
	})
	box, unanswered := newOutbox(), new(atomic.Int32)
	l.outbox.Store(box)
	l.engine.SetArbitrated(true)
	defer l.engine.SetArbitrated(false)
	joined()
	l.running.Go(func() { hangUp(sendDemands(ctx, s, box, unanswered)) })
	for {
		var u update
		if err := socket.Read(s.in, maxUpdateBytes, &u); err != nil {
			hangUp(err)
			return context.Cause(ctx)
		}
		if unanswered.Store(0); u.Order != nil {
			l.engine.Obey(u.Device, *u.Order)
		}
	}
}

// sendDemands counts questions instead of timing them, so that a member that was itself stopped does not blame the arbiter.
func sendDemands(ctx context.Context, s *session, box *outbox, unanswered *atomic.Int32) error {
	waiting := map[int]bool{}
	var askAgain <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-askAgain:
			if askAgain = nil; unanswered.Add(1) > mostUnanswered {
				return errors.New("the arbiter does not answer: it may be stopped")
			}
			box.put(update{Device: noDevice})
		case <-box.ready:
		}
		for _, u := range box.take() {
			if u.Demand != nil && u.Demand.Waiting {
				waiting[u.Device] = true
			} else {
				delete(waiting, u.Device)
			}
			if err := errors.Join(s.conn.SetWriteDeadline(time.Now().Add(answerTime)), socket.Write(s.conn, u)); err != nil {
				return err
			}
		}
		if len(waiting) == 0 {
			askAgain = nil
		} else if askAgain == nil {
			askAgain = time.After(askEvery)
		}
	}
}
