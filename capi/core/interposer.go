//go:build cgo

package main

// #include "table.h"
import "C"

import (
	"context"
	"runtime/cgo"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
)

// This file passes on the driver events that only the interposer sees.

func captureKey(handle, thread C.uint64_t) alloc.CaptureKey {
	return alloc.CaptureKey{Stream: stream(handle), Thread: uint64(thread)}
}

//export coreBeginStreamCapture
func coreBeginStreamCapture(device C.int, handle, thread C.uint64_t, begun *C.bool, message **C.char) C.int {
	pool, err := openPool()
	if err != nil {
		return status(err, message)
	}
	first, err := pool.BeginStreamCapture(int(device), captureKey(handle, thread))
	*begun = C.bool(first)
	return status(err, message)
}

//export coreEndStreamCapture
func coreEndStreamCapture(handle, thread C.uint64_t) C.int {
	pool := current.Load()
	if pool == nil {
		return 0
	}
	// The driver has ended it, whatever a closed pool says.
	begun, _ := pool.EndStreamCapture(captureKey(handle, thread))
	return truth(begun)
}

//export coreMakeRoom
func coreMakeRoom(search *C.uintptr_t, device C.int, size C.uint64_t, forWork C.bool) C.int {
	pool := current.Load()
	if pool == nil {
		return 0
	}
	if forWork {
		defer ignoreInterrupts()()
	}
	if *search == 0 {
		*search = C.uintptr_t(cgo.NewHandle(pool.SearchRoom(int(device), uint64(size))))
	}
	return truth(cgo.Handle(*search).Value().(*alloc.RoomSearch).Next(context.Background()))
}

//export coreEndSearch
func coreEndSearch(search C.uintptr_t) { cgo.Handle(search).Delete() }
