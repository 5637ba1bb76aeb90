//go:build cgo

// Command core is the pool as a C shared library, libgpupolicy-core.so.
//
// Programs never load it themselves. The library of gpupolicy.h and the
// interposer of `gpupolicy run` do, at first use, and call it through the table
// in table.h. Both find the same copy, so a process has one pool.
//
// A call from C runs on the caller's thread, which is what gives CUDA's
// per-thread default stream its meaning here. guest.h lists what keeps Go out of
// the program's way.
package main

// #include "table.h"
import "C"

import (
	"errors"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
)

func main() {}

var errConflict = errors.New("the pool is already open with other options")

// status turns an error into a code and a message for C.
func status(err error, message **C.char) C.int {
	if err == nil {
		return C.GPUPOLICY_OK
	}
	*message = C.CString(err.Error())
	switch {
	case errors.Is(err, engine.ErrOutOfMemory):
		return C.GPUPOLICY_ERROR_OUT_OF_MEMORY
	case errors.Is(err, engine.ErrUnknownBlock):
		return C.GPUPOLICY_ERROR_UNKNOWN_BLOCK
	case errors.Is(err, alloc.ErrInterrupted):
		return C.GPUPOLICY_ERROR_INTERRUPTED
	case errors.Is(err, errConflict):
		return C.GPUPOLICY_ERROR_CONFLICT
	case errors.Is(err, invalid.Err):
		return C.GPUPOLICY_ERROR_INVALID
	}
	return C.GPUPOLICY_ERROR_FAILED
}

func truth(value bool) C.int {
	if value {
		return 1
	}
	return 0
}
