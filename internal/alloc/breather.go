package alloc

import (
	"context"
	"sync/atomic"
	"time"
)

// The driver holds a lock of the whole machine for the 7 ms that it takes to make a host
// page, and each NVML call of `gpupolicy ps` would wait behind one. So a move that
// makes many takes a breather after an operator's question.
const (
	breatherLength = 40 * time.Millisecond // NVML takes about 27 ms to start, answer and end on an H100
	breatherEvery  = 5 * breatherLength    // so that no amount of asking takes more than a fifth of a move's time
)

// A breather is safe from any goroutine.
type breather struct {
	ends atomic.Int64 // since the engine started; 0 before the first
}

// TakeBreather has moves leave the driver to others for a moment, unless they have just done so.
func (e *Engine) TakeBreather() {
	ends := e.clock.Now().Sub(e.started) + breatherLength
	if last := e.breather.ends.Load(); last == 0 || ends-time.Duration(last) >= breatherEvery {
		e.breather.ends.CompareAndSwap(last, int64(ends))
	}
}

// awaitBreather must be called with no lock held.
func (e *Engine) awaitBreather() {
	if left := time.Duration(e.breather.ends.Load()) - e.clock.Now().Sub(e.started); left > 0 {
		e.clock.Sleep(context.Background(), min(left, breatherLength), nil)
	}
}
