package gpupolicy_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy"
	"github.com/gpupolicy/gpupolicy/engine/sim"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantOnHost(t *testing.T, pool *gpupolicy.Pool, block gpupolicy.Block, want uint64) {
	t.Helper()
	if info, found := pool.Find(0, block.Ptr); !found || info.Host != want {
		t.Errorf("%+v: want %d on the host", info, want)
	}
}

func TestAnIdleProgramIsOffloadedOnlyBehindAGate(t *testing.T) {
	const size = 32 * units.MiB
	for gated, offloaded := range map[bool]uint64{false: 0, true: size} {
		machine := sim.New()
		pool := open(t, gpupolicy.Options{
			Policy: "spill", Settings: map[string]string{"offload_after": "5s"}, Gated: gated, Driver: machine, Clock: machine.Clock(),
		})
		plain, anchored := alloc(t, pool, size), alloc(t, pool, size)
		succeed(t, pool.Anchor(t.Context(), anchored))
		machine.Clock().Advance(time.Minute)
		wantOnHost(t, pool, plain, offloaded)
		wantOnHost(t, pool, anchored, 0)
	}
}

func TestEnterBringsTheDataBack(t *testing.T) {
	pool := open(t, gpupolicy.Options{Policy: "spill", Settings: map[string]string{"offload_after": "1ms"}, Gated: true})
	block := alloc(t, pool, 32*units.MiB)
	for deadline := time.Now().Add(time.Minute); pool.Stats()[0].State != "offloaded"; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never offloaded")
		}
	}
	pool.Enter(t.Context())
	wantOnHost(t, pool, block, 0)
	succeed(t, pool.Leave())
	if err := pool.Leave(); !errors.Is(err, gpupolicy.ErrInvalid) {
		t.Errorf("a Leave too many: %v", err)
	}
}

func TestAnOperatorsPauseEndsWithTheContextOrThePool(t *testing.T) {
	pool := open(t, gpupolicy.Options{Gated: true})
	alloc(t, pool, units.MiB)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	succeed(t, pool.Engine().Suspend(t.Context(), ""))
	pool.Enter(ended)
	succeed(t, pool.Leave())

	succeed(t, pool.Engine().Suspend(t.Context(), ""))
	succeed(t, pool.Close())
	pool.Enter(t.Context())
	succeed(t, pool.Leave())
}

func TestPauseOfOneTag(t *testing.T) {
	const size = 32 * units.MiB
	for discard, hostHeld := range map[bool]uint64{false: size, true: 0} {
		pool := open(t, gpupolicy.Options{})
		alloc(t, pool, size)
		cache, err := pool.Alloc(t.Context(), gpupolicy.Request{Size: size, Tag: "kv"})
		succeed(t, err)
		if err := pool.PauseTag(t.Context(), "", discard); !errors.Is(err, gpupolicy.ErrInvalid) {
			t.Errorf("with no tag: %v", err)
		}
		succeed(t, pool.PauseTag(t.Context(), "kv", discard))
		if stats := pool.Stats()[0]; stats.Held != size || stats.HostHeld != hostHeld {
			t.Errorf("with discard %v: %+v", discard, stats)
		}
		succeed(t, pool.ResumeTag(t.Context(), "kv"))
		wantOnHost(t, pool, cache, 0)
		if held := pool.Totals(0).Held; held != 2*size {
			t.Errorf("with discard %v, %d held", discard, held)
		}
	}
}
