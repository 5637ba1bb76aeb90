package alloc

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrInterrupted ends a call that was waiting for memory or for its turn. See Wiring.Interrupted.
var ErrInterrupted = errors.New("interrupted by a signal")

// InterruptLook is how often a waiting call asks whether it is interrupted: too soon for a person to notice.
const InterruptLook = 50 * time.Millisecond

// sleep is the clock's, and says why the caller should give up, if it should.
func (e *Engine) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	if e.wiring.Interrupted == nil {
		e.clock.Sleep(ctx, d, wake)
		return ctx.Err()
	}
	for end := e.clock.Now().Add(d); !e.wiring.Interrupted(); {
		e.clock.Sleep(ctx, min(end.Sub(e.clock.Now()), InterruptLook), wake)
		select {
		case <-wake:
			return ctx.Err()
		default:
		}
		if ctx.Err() != nil || !e.clock.Now().Before(end) {
			return ctx.Err()
		}
	}
	return ErrInterrupted
}

// excuseIfInterrupted spares an interrupted member a second wait, at the gate, as it winds up.
func (p *pool) excuseIfInterrupted(err error) error {
	if errors.Is(err, ErrInterrupted) && p.share.joined && p.device != nil {
		p.excuse()
	}
	return err
}

// awaitMoverOrInterrupt is awaitMover for a request, which may fail. A pause can take half a minute.
func (p *pool) awaitMoverOrInterrupt(ctx context.Context) error {
	interrupted := p.engine.wiring.Interrupted
	if interrupted == nil {
		return p.awaitMover(ctx)
	}
	for !interrupted() {
		look, stop := context.WithTimeout(ctx, InterruptLook)
		err := p.awaitMover(look)
		if stop(); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
	return p.excuseIfInterrupted(fmt.Errorf("gave up waiting for data that is moving: %w", ErrInterrupted))
}
