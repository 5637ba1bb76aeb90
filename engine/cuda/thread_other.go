//go:build !linux

package cuda

// threadID is never called, as the driver loads on Linux alone.
func threadID() int { return 0 }
