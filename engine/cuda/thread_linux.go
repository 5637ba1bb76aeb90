package cuda

import (
	"syscall"
	"time"
)

func threadID() int { return syscall.Gettid() }

// nap is for pauses under a millisecond, to which time.Sleep may round up. A signal ends it early.
func nap(d time.Duration) {
	span := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&span, nil)
}
