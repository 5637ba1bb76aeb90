package ipc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
)

// unseenEnd is how long a process that cannot be seen is given to end. It is arbitrary.
const unseenEnd = 10 * time.Second

// awaitEnd waits for an importer that hung up with blocks open. Its socket may close before
// the driver has stopped its kernels, which could then write to a block's next owner.
func awaitEnd(pid int) {
	if pid <= 0 { // in another namespace
		time.Sleep(unseenEnd)
		return
	}
	for pause := time.Millisecond; !hasEnded(pid); pause = min(pause+pause/4, time.Second) {
		time.Sleep(pause)
	}
}

// hasEnded counts a zombie, unless it is only the main thread that has ended.
func hasEnded(pid int) bool {
	if errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
		return true
	}
	status, _ := guest.Get(func() ([]byte, error) { return os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) })
	return bytes.Contains(status, []byte("\nState:\tZ")) && bytes.Contains(status, []byte("\nThreads:\t1\n"))
}
