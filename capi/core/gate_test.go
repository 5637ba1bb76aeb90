//go:build cgo

package main

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

func TestNoGateWithoutTheInterposer(t *testing.T) {
	if gate := interposerGate(); gate != nil {
		t.Errorf("got %T", gate)
	}
}

func TestAwaitEmpty(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx      context.Context
		patience time.Duration
		looks    int // that find a call inside
		want     bool
	}{
		"empty, with no patience": {t.Context(), 0, 0, true},
		"the call leaves":         {t.Context(), time.Hour, 5, true},
		"the call stays":          {t.Context(), time.Millisecond, math.MaxInt, false},
		"the caller gives up":     {ended, time.Hour, math.MaxInt, false},
	} {
		traffic := func() gpu.Traffic {
			c.looks--
			return gpu.Traffic{Inside: c.looks >= 0}
		}
		if got := awaitEmpty(c.ctx, c.patience, traffic); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOverlaps(t *testing.T) {
	var block engine.BlockInfo
	block.Ptr, block.Size = 100, 10
	for _, c := range []struct {
		start  engine.Ptr
		length uint64
		want   bool
	}{{90, 10, false}, {90, 11, true}, {109, 1, true}, {110, 1, false}, {1, math.MaxUint64, true}, {110, math.MaxUint64, false}} {
		if got := overlaps(block, c.start, c.length); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
