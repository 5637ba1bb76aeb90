//go:build !linux

package cuda

import "time"

// threadID is never called, as the driver loads on Linux alone.
func threadID() int { return 0 }

func nap(d time.Duration) { time.Sleep(d) }
