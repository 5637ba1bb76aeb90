//go:build cgo

package main

// #include "guest.h"
import "C"

import (
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// callIsInterrupted is alloc.Wiring.Interrupted. A call from C keeps its thread, where interrupts.c has its state.
func callIsInterrupted() bool { return bool(C.core_call_is_interrupted()) }

// ignoreInterrupts lets the waits of this call from C last, until heed is called.
func ignoreInterrupts() (heed func()) {
	C.core_ignore_interrupts(true)
	return func() { C.core_ignore_interrupts(false) }
}

// A watchedGate tells its keeper of an interrupt that any thread takes while a call waits there.
type watchedGate struct{ gpu.Gate }

func (g watchedGate) Attach(keeper gpu.GateKeeper) {
	watcher := &gateWatcher{keeper, g.Gate, make(chan struct{}, 1)}
	g.Gate.Attach(watcher)
	go watcher.run()
}

type gateWatcher struct {
	gpu.GateKeeper
	gate     gpu.Gate
	arrivals chan struct{}
}

func (w *gateWatcher) Arrived() {
	w.GateKeeper.Arrived()
	nudge(w.arrivals)
}

func (w *gateWatcher) run() {
	const look = 50 * time.Millisecond
	for range w.arrivals {
		seen := C.core_last_interrupt()
		C.core_begin_watch()
		for time.Sleep(look); w.gate.Traffic().Waiting; time.Sleep(look) {
			if last := C.core_last_interrupt(); last != seen {
				seen = last
				w.Interrupted()
			}
		}
		C.core_end_watch()
	}
}
