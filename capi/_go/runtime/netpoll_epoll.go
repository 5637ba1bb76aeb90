//go:build linux

// Go waits for its timers in epoll, and aborts once the program closes that descriptor.
// This poller waits on a futex instead, and takes no descriptors.

package runtime

import "internal/runtime/atomic"

var pollerWoken uint32

func netpollinit() {}

func netpollIsPollDescriptor(uintptr) bool { return false }

// At any error, package os falls back on blocking calls.
func netpollopen(uintptr, *pollDesc) uintptr { return _ENOMEM }

func netpollclose(uintptr) uintptr { return 0 }

func netpollarm(*pollDesc, int) {}

func netpollBreak() {
	if atomic.Xchg(&pollerWoken, 1) == 0 {
		futexwakeup(&pollerWoken, 1)
	}
}

// The scheduler lets one thread at a time wait here, and looks at its timers afterwards.
func netpoll(delay int64) (gList, int32) {
	if delay != 0 {
		futexsleep(&pollerWoken, 0, delay)
		atomic.Store(&pollerWoken, 0)
	}
	return gList{}, 0
}
