package alloc

import (
	"sync"
	"sync/atomic"
)

// lockBriefly takes a lock that is mostly held for a fraction of a microsecond.
// Parking a thread that has called in from C costs tens of such turns, so it
// spins first, with growing pauses that let the holder keep the lock's cache line.
func lockBriefly(mu *sync.Mutex) {
	if !mu.TryLock() {
		spinThenLock(mu)
	}
}

func spinThenLock(mu *sync.Mutex) {
	// About 0.1 µs at first, and 50 µs in all.
	var idle atomic.Uint32
	for pause := 256; pause <= 64<<10; pause *= 2 {
		for range pause {
			idle.Load()
		}
		if mu.TryLock() {
			return
		}
	}
	mu.Lock()
}
