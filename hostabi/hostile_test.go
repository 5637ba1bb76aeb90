package hostabi_test

import (
	"errors"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
	. "github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

const rounds = 6

// The scenario asks every hook, and lasts through every restart.
var hostileScenario = "device 1GiB\ncontext 0\n" + strings.Repeat(`
alloc a 600MiB
alloc small 4KiB count=3
alloc b 100MiB
free a
alloc c 700MiB
alloc never 2GiB fails
free b
free c
free small
trim
sleep 2s
`, rounds)

type hostile struct {
	name     string
	module   []byte
	settings map[string]string
	refused  bool
	// want is in the refusal, or in the log. Where the CPU limit may come before the fuel's, it is what both say.
	want   string
	faults uint64
}

const (
	tooLong    = "in one call"
	everyStart = 4 // the first, and three restarts
)

func hostiles(t testing.TB) []hostile {
	huge := U32(math.MaxUint32)
	grow := func(code ...Code) Module { return Policy(Hook("grow", code...)) }
	contained := func(name string, module Module, want string) hostile {
		return hostile{name: name, module: module.Bytes(), want: want, faults: everyStart}
	}
	refused := func(name string, module []byte, want string) hostile {
		return hostile{name: name, module: module, want: want, refused: true}
	}
	buffer := func(at int32) []byte {
		return Policy(Func{Name: "gpupolicy_buffer", Type: TypeUnary, Code: Const(at)}).Bytes()
	}
	halve := Seq(Get(0), Const(1), Sub, Call(0), Drop)
	table := Vector([]byte{0x70, 0, 1})
	logLine := Seq(Const(2), Const(0), Const(500), Call(0))
	allMemory := Seq(Const(1024-17), MemoryGrow, Drop)
	// Each cache line holds the address of a far one, so that every load misses the cache.
	scatter := Times(2, 1<<20, Get(2), Const(64), Mul, Const(1<<26-64), And, Get(2), Const(64*1664525), Mul, Const(64*12345), Add, Const(1<<26-64), And, Store)
	sound := Policy().Bytes()
	newer := Policy()
	newer.Funcs[0].Name = "gpupolicy_abi_v2"

	list := []hostile{
		contained("loop in a hook", grow(Forever()), tooLong),
		contained("loop in tick", Policy(Hook("reserve", Reply(1, 56, 0, 0, 0, 0, 0, 0, 0, 10_000_000)), Hook("tick", Forever())), tooLong),
		refused("loop in init", Policy(Hook("init", Forever())).Bytes(), tooLong),
		refused("loop in _initialize", Policy(Func{Name: "_initialize", Code: Forever()}).Bytes(), tooLong),
		refused("loop in a start section", Policy(Func{Code: Forever()}).With(StartSection, U32(0)).Bytes(), tooLong),
		contained("endless recursion", grow(Get(0), Get(1), Call(0)), "nest too deep"),
		contained("exponential recursion",
			Policy(Func{Type: TypeUnary, Code: Seq(Get(0), If(halve, halve), Const(0))}, Hook("grow", Const(64), Call(0))), tooLong),
		contained("memory.grow loop", grow(Forever(Const(1), MemoryGrow, Drop)), tooLong),
		contained("memory.fill loop", grow(allMemory, Forever(Const(0), Const(1), MemorySize, Const(1<<16), Mul, MemoryFill)), tooLong),
		contained("cache misses", grow(allMemory, scatter, Forever(Get(2), slices.Repeat(Load, 50), Set(2))), "of CPU time"),
		refused("huge table", Policy().With(TableSection, Code{1, 0x70, 0}, U32(1<<27)).Bytes(), "entries in a table"),
		contained("growing table", grow(Forever(NullFunc, Const(1<<14), TableGrow, Drop, NullFunc, Const(1<<30), TableGrow, Drop)).With(TableSection, table), tooLong),
		contained("ref.func loop", grow(Forever(Const(0), RefFunc(0), Code{0x26, 0})).With(TableSection, table), tooLong),
		refused("2^32 locals", Policy(Func{Locals: math.MaxUint32}).Bytes(), "locals"),
		refused("false section length", Seq(sound, Code{DataSection}, huge), "the length is false"),
		refused("false segment length", Policy().With(DataSection, Code{1, 0}, Const(0), End, huge).Bytes(), "the length is false"),
		refused("scratch out of bounds", buffer(Scratch+8), "outside its memory"),
		refused("scratch that wraps", buffer(-8), "outside its memory"),
		refused("scratch not aligned", buffer(4), "not aligned"),
		contained("garbage reply", grow(Get(1), Const(0xa5), Const(4096), MemoryFill, Const(1)), "bad reply"),
		contained("no reply", grow(Const(1)), "bad reply"),
		contained("unknown result", grow(Const(7)), "it returned 7"),
		contained("unknown action", Policy(Hook("oom_retry", Reply(1, 24, 99))), "99, which is unknown"),
		contained("victims never offered", Policy(Hook("evict", Reply(1, 24, 0, 24, 1, 4, 0, 1000))), "victim 1000 was never offered"),
		contained("a victim twice", Policy(Hook("evict", Reply(1, 24, 0, 24, 2, 4, 0, 0, 0))), "named twice"),
		refused("unknown import", Policy().Importing("env", "system", TypeVoid).Bytes(), `"env.system", which is unknown`),
		contained("endless log flood", grow(Forever(logLine)).Importing("gpupolicy_v1", "log", TypeLog), "logs too much"),
		{name: "log flood", module: grow(Times(2, 2000, logLine), Const(0)).Importing("gpupolicy_v1", "log", TypeLog).Bytes(), want: "logs too much"},
		contained("log out of bounds", grow(Const(2), Const(-4), Const(8), Call(0), Const(0)).Importing("gpupolicy_v1", "log", TypeLog), "outside its memory"),
		contained("random flood", grow(Forever(Const(0), Const(1<<20), Call(0), Drop)).Importing(wasi, "random_get", TypeHook), tooLong),
		refused("truncated", sound[:len(sound)-3], "cut short"),
		refused("not Wasm", []byte("#!/bin/sh\n"), "not a Wasm module"),
		refused("ill-typed", grow(Add).Bytes(), "not valid Wasm"),
		refused("newer ABI", newer.Bytes(), "built for ABI 2"),
		refused("newer imports", Policy().Importing("gpupolicy_v2", "log", TypeLog).Bytes(), "built for ABI 2"),
	}
	if !testing.Short() {
		list = append(list, hostile{
			name: "Go panic", module: goGuest(t), settings: map[string]string{"panicky": "yes"}, want: "panic: the dice were loaded", faults: everyStart,
		})
	}
	return list
}

// meet loads the module and, if it is admitted, replays the scenario under it.
func (h hostile) meet(t testing.TB, logger hclog.Logger) (*replay.Result, error) {
	policy, err := hostabi.Load(h.module, hostabi.Options{Settings: h.settings, Logger: logger, CacheDir: scratchDir})
	if err != nil {
		return nil, err
	}
	defer policy.Close()
	scenario, err := trace.Read("hostile.scenario", strings.NewReader(hostileScenario), trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return replay.Run(background, scenario, replay.Options{Policy: policy, Logger: logger})
}

// A guest that never returned to Go would stop the collector, and with it this test.
func TestHostileModules(t *testing.T) {
	collections := collectGarbage(t)
	for _, h := range hostiles(t) {
		t.Run(h.name, func(t *testing.T) {
			logger, log := newLog()
			result, err := h.meet(t, logger)
			if h.refused {
				if refusal := new(hostabi.ModuleError); !errors.As(err, &refusal) || !errors.Is(err, hostabi.ErrInvalid) {
					t.Fatalf("got %v, want a *ModuleError", err)
				}
				wantText(t, err, h.want)
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			if result.Allocations != 6*rounds || result.Failed != rounds || result.Refused() > 0 ||
				result.PeakLive != 800<<20+12<<10 || result.FinalHeld != 0 || result.PolicyFaults != h.faults {
				t.Errorf("want %d faults and a correct replay, got %+v", h.faults, result)
			}
			wantText(t, log, h.want)
			if logged := strings.Count(log.String(), " of module "); uint64(logged) != h.faults || log.Len() > 512<<10 {
				t.Errorf("%d faults were logged %d times, in %d bytes", h.faults, logged, log.Len())
			}
		})
	}
	if collections.Load() == 0 {
		t.Error("no collection ran beside the guests")
	}
}

// collectGarbage keeps another goroutine allocating and collecting until the test ends.
func collectGarbage(t testing.TB) *atomic.Int64 {
	var collections atomic.Int64
	done := make(chan struct{})
	go func() {
		defer close(done)
		for t.Context().Err() == nil {
			runtime.KeepAlive(make([]byte, 1<<20))
			runtime.GC()
			collections.Add(1)
		}
	}()
	t.Cleanup(func() { <-done })
	return &collections
}

// BenchmarkHostile is the time to refuse each module, or to replay under it through all
// its restarts, and the process's peak memory so far. Compilation is left out.
func BenchmarkHostile(b *testing.B) {
	for _, h := range hostiles(b) {
		b.Run(h.name, func(b *testing.B) {
			logger, _ := newLog()
			_, _ = h.meet(b, logger)
			debug.FreeOSMemory()
			collections := collectGarbage(b)
			for b.Loop() {
				if _, err := h.meet(b, logger); (err != nil) != h.refused {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(collections.Load())/float64(b.N), "collections/op")
			b.ReportMetric(residentBytes("VmHWM")/1e6, "peak-MB")
		})
	}
}
