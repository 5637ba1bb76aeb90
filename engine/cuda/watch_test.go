package cuda_test

import (
	"runtime"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

func TestAWatchFollowsACaptureToItsEndAndLeavesItWhole(t *testing.T) {
	for name, c := range map[string]struct {
		flags          cudriver.StreamFlags
		throughDefault bool
	}{
		"by its own stream":     {cudriver.NonBlocking, false},
		"by the default stream": {0, true},
	} {
		t.Run(name, func(t *testing.T) {
			fakecuda.Use(t)
			runtime.LockOSThread() // a capture ends on the thread that began it
			defer runtime.UnlockOSThread()
			watcher := open(t, 0).(gpu.CaptureWatcher)
			_, context := primary(t)
			stream, err := context.CreateStream(c.flags)
			must(t, err)
			seen := engine.Stream(stream)
			if c.throughDefault {
				seen = 0
			}
			if watch, err := watcher.WatchCapture(seen); watch != nil || err != nil {
				t.Fatalf("with no capture: %v, %v", watch, err)
			}

			must(t, context.BeginCapture(stream))
			watch, err := watcher.WatchCapture(seen)
			must(t, err)
			defer watch.Close()
			if watch.Over() || !watch.Covers(seen) {
				t.Error("the watch does not see the capture")
			}
			must(t, context.EndCapture(stream))
			must(t, context.DestroyStream(stream))
			if !watch.Over() {
				t.Error("the watch does not see the end")
			}
		})
	}
}

func primary(t *testing.T) (*cudriver.Device, cudriver.Context) {
	t.Helper()
	card, err := cudriver.FindDevice(0)
	must(t, err)
	context, err := card.Retain()
	must(t, err)
	t.Cleanup(func() { must(t, card.Release()) })
	return card, context
}

func TestSynchronizeWaitsForTheCallersOwnContextToo(t *testing.T) {
	fake := fakecuda.Use(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dev := open(t, 0)
	card, _ := primary(t)
	own, err := card.CreateContext()
	must(t, err)
	before := fake.Calls("cuCtxSynchronize")
	must(t, dev.Synchronize())
	must(t, own.Destroy())
	must(t, dev.Synchronize())
	if got := fake.Calls("cuCtxSynchronize") - before; got != 3 {
		t.Errorf("%d contexts were waited for, want two and then one", got)
	}
}
