//go:build cgo

package main

// #cgo CFLAGS: -D_GNU_SOURCE
// #include "guest.h"
// #include "stderr.h"
import "C"

import (
	"runtime"
	"sync"
	"time"
	"unsafe"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
)

func init() {
	guest.MoveIn(quarters{})
	hclog.DefaultOutput = standardError{}
}

// prepareGo comes before the pool opens.
var prepareGo = sync.OnceFunc(func() {
	// A thread that a signal handler has stopped inside Go keeps its processor, and the end of the process needs another.
	runtime.GOMAXPROCS(max(2, runtime.GOMAXPROCS(0)))
	guest.Apart(func() { _, _ = time.Now().Zone() }) // reads a file, the first time
	go answerBell()
})

// answerBell serves bell.c.
func answerBell() {
	for {
		news, keeper := C.core_await_bell(), gateKeeper.Load()
		if news&C.BELL_ARRIVED != 0 && keeper != nil {
			(*keeper).Arrived()
		}
		if news&C.BELL_INTERRUPTED != 0 && keeper != nil {
			(*keeper).Interrupted()
		}
		if news&C.BELL_FINISH != 0 {
			nudge(finishAsked)
		}
	}
}

func nudge(event chan<- struct{}) {
	select {
	case event <- struct{}{}:
	default:
	}
}

// standardError is the program's.
type standardError struct{}

// Write uses a new goroutine, which never runs on a thread that is apart.
func (standardError) Write(text []byte) (int, error) {
	var written sync.WaitGroup
	written.Go(func() { C.write_to_stderr((*C.char)(unsafe.Pointer(unsafe.SliceData(text))), C.size_t(len(text))) })
	written.Wait()
	return len(text), nil
}

// coreSettle grows the calling thread's Go stack to 1 MiB, for the program's signal handlers.
// The build tells Go never to shrink one.
//
//export coreSettle
func coreSettle() { growStack(false) }

// growStack has a frame of over 512 KiB, which it never touches. A larger variable would go on the heap.
//
//go:noinline
func growStack(touch bool) {
	if touch {
		var a, b, c, d, e [112 << 10]byte
		keep(&a[0], &b[0], &c[0], &d[0], &e[0])
	}
}

//go:noinline
func keep(_, _, _, _, _ *byte) {}
