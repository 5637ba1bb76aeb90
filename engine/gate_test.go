package engine_test

import (
	"errors"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/engine/sim"
)

func TestAGatedEnginePausesATagButNotItsAnchoredBlock(t *testing.T) {
	const size = 32 << 20
	e, err := engine.NewGated(engine.Options{Driver: sim.New()})
	if err != nil {
		t.Fatal(err)
	}
	ctx, request := t.Context(), engine.Request{Size: size, Tag: "kv"}
	_, first := e.Alloc(ctx, request)
	anchored, second := e.Alloc(ctx, request)
	e.Enter(ctx)
	if err := errors.Join(first, second, e.Leave(), e.Anchor(ctx, anchored)); err != nil {
		t.Fatal(err)
	}
	if err := e.PauseTag(ctx, "kv", true); !errors.Is(err, engine.ErrInvalid) {
		t.Errorf("discarding an anchored block: %v", err)
	}
	if err := e.PauseTag(ctx, "kv", false); err != nil {
		t.Error(err)
	}
	if stats := e.Stats()[0]; !stats.Gated || stats.GateShuts == 0 || stats.Host != size {
		t.Errorf("%+v", stats)
	}
	if err := e.ResumeTag(ctx, "kv"); err != nil || e.Stats()[0].Host != 0 {
		t.Errorf("ResumeTag: %v, %+v", err, e.Stats())
	}
	if err := e.Close(); err != nil {
		t.Error(err)
	}
}
