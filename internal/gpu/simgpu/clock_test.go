package simgpu_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

func TestTimersFireInOrderAtTheirTime(t *testing.T) {
	clock := simgpu.New().Clock()
	var fired []string
	note := func(name string) func() {
		return func() { fired = append(fired, fmt.Sprint(name, " ", clock.Now().Format(time.TimeOnly))) }
	}
	clock.AfterFunc(3*time.Second, note("first at 3"))
	clock.AfterFunc(3*time.Second, note("second at 3"))
	clock.AfterFunc(time.Second, func() { clock.AfterFunc(time.Second, note("chained")) })
	clock.AfterFunc(time.Second, note("stopped"))()
	clock.AfterFunc(math.MaxInt64, note("never"))
	clock.Advance(time.Minute)
	want := []string{"chained 00:00:02", "first at 3 00:00:03", "second at 3 00:00:03"}
	if !slices.Equal(fired, want) || clock.Elapsed() != time.Minute {
		t.Errorf("at %v, fired %q", clock.Elapsed(), fired)
	}
}

func TestSleepEndsAtTheTimerThatWakesIt(t *testing.T) {
	clock := simgpu.New().Clock()
	ctx, cancel := context.WithCancel(t.Context())
	wake := make(chan struct{})
	clock.AfterFunc(time.Second, func() { close(wake) })
	clock.AfterFunc(2*time.Second, cancel)
	clock.Sleep(ctx, time.Hour, wake)
	woken := clock.Elapsed()
	clock.Sleep(ctx, time.Hour, nil)
	if woken != time.Second || clock.Elapsed() != 2*time.Second {
		t.Errorf("woken at %v and cancelled at %v", woken, clock.Elapsed())
	}
}

func TestAWaitForTheDeviceFiresNoTimer(t *testing.T) {
	b := newBench(t)
	fired := false
	b.clock.AfterFunc(time.Second, func() { fired = true })
	b.Work(1, b.at, 1, time.Minute)
	b.wait(b.record(1))
	if fired || b.clock.Elapsed() != time.Minute {
		t.Fatalf("at %v, fired is %v", b.clock.Elapsed(), fired)
	}
	b.clock.Advance(0)
	if !fired || b.clock.Elapsed() != time.Minute {
		t.Errorf("after an advance, at %v, fired is %v", b.clock.Elapsed(), fired)
	}
}
