package alloc

import (
	"context"
	"time"
)

// A Clock is the engine's only source of time. Package sim has a virtual one.
type Clock interface {
	Now() time.Time
	// AfterFunc calls f once d has passed, unless stop is called first. It never
	// calls f from inside AfterFunc, Now or a Device's method.
	AfterFunc(d time.Duration, f func()) (stop func())
	// Sleep returns when d has passed, wake is closed or ctx ends.
	Sleep(ctx context.Context, d time.Duration, wake <-chan struct{})
}

// SystemClock is real time.
type SystemClock struct{}

func (SystemClock) Now() time.Time { return time.Now() }

func (SystemClock) AfterFunc(d time.Duration, f func()) func() {
	timer := time.AfterFunc(d, f)
	return func() { timer.Stop() }
}

func (SystemClock) Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
}
