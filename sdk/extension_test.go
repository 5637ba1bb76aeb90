//go:build !wasm

package sdk_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
	"github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

var extensionProbes = probesOf("extension")

// A baseAnswers has a value in every field that an extension inherits, so that one that an SDK drops would show.
type baseAnswers struct {
	plan       wire.Plan
	growth     wire.Growth
	victims    wire.Victims
	recovery   wire.Recovery
	adjustment wire.Adjustment
	allotment  wire.Allotment
}

func newBaseAnswers() *baseAnswers {
	return &baseAnswers{
		wire.Plan{Floor: 10, Ceiling: 2, HostCeiling: 3, Margin: 4, Homes: 5, TrackUse: true, Rules: []wire.Rule{
			{Client: "c", Tag: "the base's tag", MaxLive: 1, RoundTo: 2, RoundSteps: 3, Placement: wire.PlaceHost},
		}},
		wire.Growth{Move: 1, Create: 2, Host: 3, Refuse: true, PageSize: 4, Wait: 5, WholePages: true},
		wire.Victims{Order: []uint32{3, 0, 2}},
		wire.Recovery{Action: wire.Evict, Bytes: 1, Duration: 2, RestoreBelow: 3, LargePages: true},
		wire.Adjustment{Release: 1, Create: 2, Restore: 3, ReleaseHost: 4, Evict: 5, Shadow: 6, KeepHost: 7},
		wire.Allotment{HostBudget: 9, Grants: []wire.Grant{{Bytes: 1, Wait: true, Ready: 2, Shadow: 3, Host: 4}, {Bytes: 5}}},
	}
}

func answering[R any](t *testing.T, hook string, encode func([]byte, *R) error, answer *R) wasmtest.Func {
	out, words := make([]byte, 256), []int32{}
	if err := encode(out, answer); err != nil {
		t.Fatal(err)
	}
	for at := 0; at < len(out); at += 4 {
		words = append(words, int32(le.Uint32(out[at:])))
	}
	return wasmtest.Hook(hook, wasmtest.Reply(1, words...))
}

// besideBase writes the probes' base, and returns a path in its folder.
func besideBase(t *testing.T) string {
	a, folder := newBaseAnswers(), t.TempDir()
	base := wasmtest.Description{Name: "base", Sizes: [][2]string{{"step", "1"}}}.Policy(
		answering(t, "reserve", wire.EncodePlan, &a.plan), answering(t, "grow", wire.EncodeGrowth, &a.growth),
		answering(t, "evict", wire.EncodeVictims, &a.victims), answering(t, "oom_retry", wire.EncodeRecovery, &a.recovery),
		answering(t, "tick", wire.EncodeAdjustment, &a.adjustment), answering(t, "arbitrate", wire.EncodeAllotment, &a.allotment))
	if err := os.WriteFile(filepath.Join(folder, "base.wasm"), base.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(folder, "probe.wasm")
}

func TestExtensionsChangeTheirBasesAnswers(t *testing.T) {
	options := hostabi.Options{File: besideBase(t), Settings: map[string]string{
		"text": "größe, \"x\"", "hours": "sun 23:00-01:00", "list": "a, b c", "limits": "torch:2MiB,cupy:10%",
	}}
	// It is Monday in UTC, and half past eleven on Sunday where the pool is.
	wall := time.Duration(time.Date(2026, time.March, 2, 4, 30, 0, 0, time.UTC).UnixNano())
	pool := &wire.Pool{Total: 1000, Held: 100, Wall: wall, Zone: -5 * time.Hour}
	eviction := &wire.Eviction{Candidates: []wire.Candidate{{Size: 7}, {Size: 1}, {Size: 5}, {Size: 7}}}
	machine := &wire.Machine{HostTotal: 100, Members: make([]wire.Member, 2)}

	want := newBaseAnswers()
	want.plan.Floor, want.plan.Ceiling, want.plan.Tick, want.adjustment.Next = 8, uint64(time.Minute), time.Minute, time.Minute
	want.plan.Rules = append(want.plan.Rules, wire.Rule{Tag: "größe, \"x\"", MaxLive: 500}, wire.Rule{Tag: "a"}, wire.Rule{Tag: "b c"},
		wire.Rule{Client: "torch", MaxLive: 2 << 20}, wire.Rule{Client: "cupy", MaxLive: 100})
	want.growth.Create, want.recovery.Bytes, want.adjustment.Release, want.allotment.Grants[0].Bytes = 102, 101, 101, 101
	want.victims.Order, want.allotment.Next = []uint32{2, 3, 0}, time.Minute

	each(t, extensionProbes, func(t *testing.T, g testGuest) {
		policy, in := g.start(t, options)
		const declared = "[{text text   [] } {integer integer -2  [] } {time time 00:01  [] } {hours hours   [] } {list list   [] } " +
			"{limit limit 50%  [] } {limits limits   [] } {step size 2  [] base}]"
		if got := fmt.Sprint(policy.Description().Settings); got != declared {
			t.Errorf("its settings are %s", got)
		}
		failure := func(_ bool, err error) error { return err }
		for range 2 { // the second time over what the first left in the guest
			got := new(baseAnswers)
			err := errors.Join(
				failure(in.Reserve(pool, &got.plan)), failure(in.Grow(pool, &wire.Request{Size: 100}, &got.growth)),
				failure(in.Evict(pool, eviction, &got.victims)), failure(in.OOMRetry(pool, &wire.Shortage{Short: 100}, &got.recovery)),
				failure(in.Tick(pool, &got.adjustment)), failure(in.(wire.Arbiter).Arbitrate(machine, &got.allotment)))
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, %v\nwant %+v", got, err, want)
			}
		}
		monday, plan := *pool, wire.Plan{}
		monday.Zone = 0
		if _, err := in.Reserve(&monday, &plan); err != nil || plan.Ceiling != 2 {
			t.Errorf("out of hours: %+v, %v", plan, err)
		}
	})
}

func TestASandboxThatCannotStackIsRefused(t *testing.T) {
	each(t, extensionProbes[:3], func(t *testing.T, g testGuest) {
		h := bareSandboxOf(t, g.bytes(t))
		older := wire.EngineCapabilities()
		older.MaxBases = 0
		result, out := h.try("describe", func(in []byte) { h.check(wire.EncodeCapabilities(in, &older)) })
		var failure wire.Failure
		if h.check(wire.DecodeFailure(out, &failure)); result != wire.Failed || !strings.Contains(failure.Message, "cannot run an extension: upgrade it") {
			t.Errorf("describe returned %d, with %q", result, failure.Message)
		}
	})
}
