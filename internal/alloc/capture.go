package alloc

import (
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// BeginCapture says that a stream of the device is about to be captured into a
// graph. Until the matching EndCapture the engine makes no call that could break
// a capture, and moves no live data. Captures may overlap.
//
// A block from before the capture is not the graph's: the program must keep it
// for as long as replays use it.
func (e *Engine) BeginCapture(device int) error {
	p, err := e.poolOf(device)
	if err != nil {
		return err
	}
	if e.gate.Gate != nil {
		// Nothing can come back during the capture. A closed engine fails below.
		_ = e.eachOpen(AllDevices, (*pool).awaitWaking)
	}
	err = p.locked(func(p *pool) error {
		if p.device != nil {
			p.fences.pollLanes() // the last chance to record events, without which the cache is out of reach
		}
		p.quiet.declare(1)
		p.record(Step{Kind: StepBeginCapture})
		return nil
	})
	e.captures.awaitCalm(device)
	return err
}

// EndCapture says that a capture is over. It then does the frees that the capture put off.
func (e *Engine) EndCapture(device int) error {
	err := e.withPool(device, func(p *pool) error {
		if p.quiet.declared == 0 {
			return p.named(invalid.Errorf("no capture was begun"))
		}
		p.record(Step{Kind: StepEndCapture})
		if p.quiet.declare(-1); p.quiet.declared == 0 && p.device != nil {
			p.ranges.settleGraphs()
		}
		return nil
	})
	if err != nil {
		return err
	}
	// The capture may have held up a peer's too. Whatever fails stays put off.
	_ = e.eachOpen(AllDevices, func(p *pool) error {
		_, err := p.runDeferred()
		return err
	})
	return nil
}

// A CaptureKey names a capture by the stream that began it. Thread tells per-thread
// default streams apart, and is zero for any other.
type CaptureKey struct {
	Stream Stream
	Thread uint64
}

// BeginStreamCapture is BeginCapture for a caller that will know only the stream at the end.
// It reports false, and does nothing, if that stream's capture has begun already.
func (e *Engine) BeginStreamCapture(device int, key CaptureKey) (bool, error) {
	if _, begun := e.streamCaptures.LoadOrStore(key, device); begun {
		return false, nil
	}
	err := e.BeginCapture(device)
	if err != nil {
		e.streamCaptures.Delete(key)
	}
	return err == nil, err
}

// EndStreamCapture ends the capture that a stream began, and reports whether it had begun one.
func (e *Engine) EndStreamCapture(key CaptureKey) (bool, error) {
	device, begun := e.streamCaptures.LoadAndDelete(key)
	if !begun {
		return false, nil
	}
	return true, e.EndCapture(device.(int))
}

// ShowNullStream has an open device look at the calling thread's null stream, which may be a green context's.
func (e *Engine) ShowNullStream(device int) error {
	return e.eachOpen(device, func(p *pool) error {
		if viewer, can := p.device.(gpu.NullStreamViewer); can {
			return viewer.ViewNullStream()
		}
		return nil
	})
}

// NoticeCapture says that a stream may be under a capture whose end the caller will
// not see. If it is, the engine follows it to its end, and does nothing that could break it.
func (e *Engine) NoticeCapture(device int, stream Stream) error {
	return e.withOpenPool(device, func(p *pool) error {
		p.quiet.watch(stream)
		return nil
	})
}
