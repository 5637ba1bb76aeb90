// Package guest is how Go code keeps out of the way of a program that it was loaded into.
//
// That program owns the descriptors and the signals. It may close any descriptor, use
// its number again, and install any handler. In a Go program none of this applies, and
// each function here does the plain thing.
package guest

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Quarters are what the C core gives its Go code.
type Quarters interface {
	// Apart runs a function on a thread that takes no signal and has the library's own table of descriptors.
	Apart(func())
	// CatchFaults makes a nil dereference a panic while it runs a function, which must be apart.
	CatchFaults(func())
}

var quarters Quarters

// MoveIn must be called before any other function, from an init.
func MoveIn(q Quarters) { quarters = q }

// Active reports whether this process belongs to a program that is not Go's.
func Active() bool { return quarters != nil }

// Apart runs work that opens, uses or closes a descriptor. Such a descriptor means nothing
// outside Apart, so work must not hand it to another goroutine, or leave it to the collector.
// Nor may work call the CUDA driver, whose descriptors are the program's.
func Apart(work func()) {
	if quarters == nil {
		work()
		return
	}
	quarters.Apart(work)
}

// Get is Apart for work that has a result.
func Get[T any](work func() (T, error)) (result T, err error) {
	Apart(func() { result, err = work() })
	return result, err
}

// CatchingFaults is Apart for work that recovers from panics, those of a nil dereference too.
func CatchingFaults(work func()) {
	if quarters == nil {
		work()
		return
	}
	quarters.Apart(func() { quarters.CatchFaults(work) })
}

// A Hold is the signal mask that a thread had before HoldSignals.
type Hold uint64

// HoldSignals puts off this thread's signals until Release. It is for code that runs on
// a stack with no room for a handler, as a Wasm module does.
func HoldSignals() (before Hold) {
	if quarters != nil {
		runtime.LockOSThread()
		all := ^Hold(0)
		setMask(&all, &before)
	}
	return before
}

// Release must be called once, on the goroutine of HoldSignals.
func (h Hold) Release() {
	if quarters != nil {
		setMask(&h, nil)
		runtime.UnlockOSThread()
	}
}

// setMask fails only for a bad argument.
func setMask(mask, before *Hold) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK,
		uintptr(unsafe.Pointer(mask)), uintptr(unsafe.Pointer(before)), unsafe.Sizeof(*mask), 0, 0)
}
