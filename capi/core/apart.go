//go:build cgo

package main

// #include "guest.h"
import "C"

import (
	"sync/atomic"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
)

// quarters runs work on the threads of threads.c that have descriptors of their own.
// Only such a thread can make another, so the last idle one does before it starts on a job.
type quarters struct{}

var _ guest.Quarters = quarters{}

var (
	jobsApart = make(chan func())
	idleApart atomic.Int32 // the threads that wait for a job, or are about to
)

// mostIdleApart lets one job at a time come and go with no new thread.
const mostIdleApart = 2

func init() { idleApart.Store(1) }

func (quarters) Apart(work func()) {
	if C.core_is_apart() {
		work()
		return
	}
	ended := make(chan any, 1)
	jobsApart <- func() {
		defer func() { ended <- recover() }()
		work()
	}
	if cause := <-ended; cause != nil {
		panic(cause) // where there is a standard error to report it on
	}
}

func (quarters) CatchFaults(work func()) {
	C.core_begin_catching()
	defer C.core_end_catching()
	work()
}

//export coreWorkApart
func coreWorkApart() {
	for job := range jobsApart {
		if idleApart.Add(-1) == 0 && C.core_add_thread_apart() {
			idleApart.Add(1)
		}
		job()
		if !stayIdle() {
			return
		}
	}
}

func stayIdle() bool {
	for {
		idle := idleApart.Load()
		if idle >= mostIdleApart {
			return false
		}
		if idleApart.CompareAndSwap(idle, idle+1) {
			return true
		}
	}
}
