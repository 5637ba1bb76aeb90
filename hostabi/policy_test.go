package hostabi_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
	. "github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

const wasi = "wasi_snapshot_preview1"

func grow(in wire.Instance, tag string) (wire.Growth, error) {
	var growth wire.Growth
	_, err := in.Grow(&wire.Pool{}, &wire.Request{Tag: tag}, &growth)
	return growth, err
}

// counter's grow answers with how often it was asked, as Move.
var counter = Policy(Hook("grow",
	GlobalGet(0), Const(1), Add, GlobalSet(0), Get(1), Const(8), Add, GlobalGet(0), Store, Reply(1, 16))).Bytes()

func TestABIRefusals(t *testing.T) {
	without := func(name string) Module {
		m := Policy()
		m.Funcs = slices.DeleteFunc(m.Funcs, func(f Func) bool { return f.Name == name })
		return m
	}
	exports := func(memory string) []byte {
		function := func(name string, index byte) []byte { return append(Sized([]byte(name)), 0, index) }
		return Vector(append(Sized([]byte(memory)), 2, 0), function("gpupolicy_abi_v1", 0), function("gpupolicy_buffer", 1), function("gpupolicy_init", 2))
	}
	for want, module := range map[string]Module{
		"does not export gpupolicy_abi_v1":                            without("gpupolicy_abi_v1"),
		"does not export gpupolicy_buffer":                            without("gpupolicy_buffer"),
		"does not export gpupolicy_init":                              without("gpupolicy_init"),
		"does not export its memory":                                  Policy().With(ExportSection, exports("heap")),
		"exports gpupolicy_tick as (), but that must be (i32, i32)":   Policy(Func{Name: "gpupolicy_tick"}),
		"imports gpupolicy_v1.log as (), but that is (i32, i32, i32)": Policy().Importing("gpupolicy_v1", "log", TypeVoid),
		"start of module":                                             Policy().WithData(1<<30, []byte("beyond")),
		"describe of module":                                          Policy(Hook("describe", Const(1))),
		"build it as a library":                                       Policy(Func{Name: "_start"}, Hook("init", Unreachable)),
	} {
		_, err := tryLoad(t, module.Bytes(), hostabi.Options{})
		if !errors.Is(err, hostabi.ErrInvalid) {
			t.Errorf("%s: got %v", want, err)
		}
		wantText(t, err, want)
	}
}

func TestActiveHooks(t *testing.T) {
	hooks := []Func{Hook("grow", Const(0)), Hook("tick", Unreachable)}
	if in := start(t, Policy(hooks...).Bytes(), hostabi.Options{}); in.Hooks() != wire.HookGrow|wire.HookTick {
		t.Errorf("with no opinion from init, the hooks are %v", in.Hooks())
	}
	chosen := Hook("init", Reply(1, 8, int32(wire.HookGrow|wire.HookEvict|1<<20)))
	in := start(t, Policy(append(hooks, chosen)...).Bytes(), hostabi.Options{})
	if in.Hooks() != wire.HookGrow {
		t.Errorf("the hooks are %v, want those both exported and chosen", in.Hooks())
	}
	if decided, err := in.Tick(&wire.Pool{}, &wire.Adjustment{}); decided || err != nil {
		t.Errorf("an inactive hook was asked: %v, %v", decided, err)
	}
}

func TestFaultNamesHookModuleAndMessage(t *testing.T) {
	names := Seq(Sized([]byte("name")), Code{1}, Sized(Vector(Seq(U32(0), Sized([]byte("my_grow"))))))
	for _, c := range []struct {
		module         Module
		cause, message string
	}{
		{Policy(Hook("grow", Reply(2, 16, 0, 256, 7))).WithData(Scratch+256, []byte("no\x1b[2J!")), "it reported an error", "no\uFFFD[2J!"},
		{Policy(Hook("grow", Const(2))), "it reported an error", "it left no readable message"},
		{Policy(Hook("grow", Const(-4), Load)).With(CustomSection, names), "trap: out of bounds memory access, in my_grow", ""},
		{Policy(Hook("grow", Const(3), Const(0), Const(13), Call(0), Unreachable)).Importing("gpupolicy_v1", "log", TypeLog).
			WithData(0, []byte("panicked\nhere")), "trap: unreachable", "panicked here"},
	} {
		module := c.module.Bytes()
		logger, log := newLog()
		in := start(t, module, hostabi.Options{Logger: logger})
		_, err := grow(in, "")
		want := hostabi.Fault{Hook: "grow", Hash: fmt.Sprintf("%x", sha256.Sum256(module)), Cause: c.cause, Message: c.message}
		if fault := new(hostabi.Fault); !errors.As(err, &fault) || *fault != want {
			t.Errorf("got %#v, want %#v", err, want)
		}
		wantText(t, err, "grow", want.Hash[:12], c.cause, c.message)
		if _, again := in.Tick(&wire.Pool{}, &wire.Adjustment{}); !errors.Is(again, err) {
			t.Errorf("after a fault the instance answered %v", again)
		}
		if log.Len() > 0 {
			t.Errorf("the message was logged apart from its fault: %s", log)
		}
	}
}

func TestAnEarlierReplyDoesNotCount(t *testing.T) {
	once := Policy(Hook("grow", GlobalGet(0), If(Const(1), Return), Const(1), GlobalSet(0), Reply(1, 8)))
	in := start(t, once.Bytes(), hostabi.Options{})
	if _, err := grow(in, ""); err != nil {
		t.Fatal(err)
	}
	_, err := grow(in, "")
	wantText(t, err, "bad reply")
}

func TestEachCallHasItsOwnFuel(t *testing.T) {
	fill := Seq(Const(0), Const(0), Const(1<<20), MemoryFill)
	in := start(t, Policy(Hook("grow", Times(2, 100, fill), Const(0))).Bytes(), hostabi.Options{})
	for range 10 { // each burns an eighth of a tank
		if _, err := grow(in, ""); err != nil {
			t.Fatal(err)
		}
	}
}

// wazero keeps an allocation for every ref.func that runs, for as long as the instance lives.
func TestAGuestCannotFillTheGoHeap(t *testing.T) {
	module := Policy(Hook("grow", Times(2, 1000, RefFunc(0), GlobalSet(0)), Const(0))).With(GlobalSection, Code{1, 0x70, 1}, NullFunc, End)
	in := start(t, module.Bytes(), hostabi.Options{})
	allocations := testing.AllocsPerRun(10, func() {
		if _, err := grow(in, ""); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > 10 {
		t.Errorf("one call made %v allocations on the Go heap", allocations)
	}
}

func TestInstancesShareNothingAndOutliveThePolicy(t *testing.T) {
	policy := load(t, counter, hostabi.Options{})
	var users sync.WaitGroup
	for range 4 {
		in := startOf(t, policy)
		users.Go(func() {
			for want := uint64(1); want <= 1000; want++ {
				if growth, err := grow(in, ""); err != nil || growth.Move != want {
					t.Errorf("call %d: got %d, %v", want, growth.Move, err)
					return
				}
			}
		})
	}
	if err := policy.Close(); err != nil {
		t.Error(err)
	}
	collectGarbage(t)
	for pages := range uint32(10) { // pushes its code off the shelf
		other := Policy()
		other.Pages += pages
		load(t, other.Bytes(), hostabi.Options{})
	}
	users.Wait()
	if in, err := policy.Start(); err == nil || in != nil {
		t.Error("a closed policy started")
	}
}

func TestCloseWaitsForACall(t *testing.T) {
	in := start(t, counter, hostabi.Options{})
	asking, ended := make(chan struct{}), make(chan error)
	go func() {
		_, err := grow(in, "")
		for close(asking); err == nil; {
			_, err = grow(in, "")
		}
		ended <- err
	}()
	<-asking
	if err := in.Close(); err != nil {
		t.Error(err)
	}
	wantText(t, <-ended, "closed")
}

func TestLoadDoesNotKeepTheFile(t *testing.T) {
	module := Policy(Hook("grow", Const(0), Load, Set(2), Get(1), Get(2), Store, Const(1))).WithData(0, []byte{8}).Bytes()
	policy := load(t, module, hostabi.Options{})
	clear(module)
	for range 2 {
		if _, err := grow(startOf(t, policy), ""); err != nil {
			t.Error(err)
		}
	}
}

func TestCheck(t *testing.T) {
	module := Policy(Hook("grow", Times(2, 1000), Const(0)), Hook("tick", Unreachable), Hook("gorw", Const(0)))
	trial, err := load(t, module.Bytes(), hostabi.Options{}).Check()
	wantText(t, err, "tick of module")
	if fuel := trial.Fuel["grow"]; fuel < 5000 || fuel > 15_000 {
		t.Errorf("1,000 rounds of 5 instructions burnt %d", fuel)
	}
	if trial.Memory != 17<<16 || !slices.Equal(trial.Ignored, []string{"gpupolicy_gorw"}) {
		t.Errorf("got %+v", trial)
	}
}
