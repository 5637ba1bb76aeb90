package wasmvm

import (
	"runtime"
	"time"

	"github.com/tetratelabs/wazero/api"
	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
)

const (
	// FuelPerCall is what one call may burn, in units of about one instruction.
	FuelPerCall = 400_000_000

	// maxCPUTime stops the call whose instructions take far longer than their fuel suggests, such
	// as a chain of cache misses. Time in which the thread did not run does not count.
	maxCPUTime = 300 * time.Millisecond
)

// A tank hands a call's fuel to the guest, a slice at a time.
type tank struct {
	slice    api.MutableGlobal
	depth    api.Global
	reserve  int64 // the call's fuel, less the slices handed out and what calls to imports cost
	nextLook int64 // the clock is next read when reserve falls below this
	timed    bool  // the call is a long one, and its goroutine keeps to one thread
	deadline time.Duration
}

// connect finds the counters. refuel calls it too, as a start section runs before instantiation returns.
func (t *tank) connect(module api.Module) {
	if t.slice == nil {
		t.slice = module.ExportedGlobal(wasmguard.FuelGlobal).(api.MutableGlobal)
		t.depth = module.ExportedGlobal(wasmguard.DepthGlobal)
	}
}

func (t *tank) fill() {
	t.reserve = FuelPerCall - wasmguard.Slice
	t.nextLook = t.reserve - wasmguard.Slice
	if t.slice != nil {
		t.slice.Set(wasmguard.Slice)
	}
}

// FuelUsed is what the last call burnt.
func (t *tank) FuelUsed() uint64 {
	return uint64(FuelPerCall - t.reserve - int64(int32(t.slice.Get())))
}

func (t *tank) refuel(module api.Module) {
	t.connect(module)
	if int32(t.depth.Get()) < 0 {
		stop("its calls nest too deep: the limit is %d frames", wasmguard.MaxDepth)
	}
	t.charge(-int64(int32(t.slice.Get())))
	grant := min(t.reserve, wasmguard.Slice)
	t.reserve -= grant
	t.slice.Set(uint64(grant))
}

func (t *tank) charge(fuel int64) {
	if t.reserve -= fuel; t.reserve < 0 {
		stop("it ran out of fuel: the limit is %d million units in one call", FuelPerCall/1_000_000)
	}
	if t.reserve < t.nextLook {
		t.nextLook = t.reserve - wasmguard.Slice
		t.lookAtClock()
	}
}

func (t *tank) lookAtClock() {
	if !t.timed {
		runtime.LockOSThread()
		t.timed, t.deadline = true, threadTime()+maxCPUTime
	} else if threadTime() > t.deadline {
		stop("it ran too long: the limit is %v of CPU time in one call", maxCPUTime)
	}
}

func (t *tank) stopClock() {
	if t.timed {
		t.timed = false
		runtime.UnlockOSThread()
	}
}

// threadTime does not advance if the system denies access to the clock. Fuel is then the only limit.
func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now)
	return time.Duration(now.Nano())
}
