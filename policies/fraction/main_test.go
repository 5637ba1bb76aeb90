package main

import (
	"testing"

	"github.com/gpupolicy/gpupolicy/sdk"
	"github.com/gpupolicy/gpupolicy/sdk/policytest"
)

func TestSettingsThatMakeNoShareAreRejected(t *testing.T) {
	for _, settings := range []map[string]string{{"fraction": "0"}, {"size": "1MiB"}, {"size": "1GiB", "fraction": "0.5"}} {
		if policytest.Check(settings) == nil {
			t.Errorf("%v was accepted", settings)
		}
	}
}

func TestOnlyAPoolThatLacksPartOfItsShareTicks(t *testing.T) {
	short := sdk.Pool{Total: 16 * sdk.GiB, Limit: 16 * sdk.GiB, Held: 4 * sdk.GiB, Free: 4 * sdk.MiB}
	policy := policytest.Start(t, nil)
	if policy.Reserve(&short).Tick == 0 || policy.Tick(&short).Replan {
		t.Error("on a full card it should tick, and not plan again")
	}
	for name, change := range map[string]func(*sdk.Pool){
		"full":         func(p *sdk.Pool) { p.Held = 12 * sdk.GiB },
		"at its limit": func(p *sdk.Pool) { p.Limit = p.Held + sdk.MiB },
		"paused":       func(p *sdk.Pool) { p.Paused = true },
		"shared":       func(p *sdk.Pool) { p.Shared = true },
	} {
		pool := short
		if change(&pool); !policy.Tick(&pool).Replan || policy.Reserve(&pool).Tick != 0 {
			t.Errorf("a pool that is %s goes on ticking", name)
		}
	}
}

func TestAShareThatIsOnlyACeilingNeedsNoTicks(t *testing.T) {
	plan := policytest.Start(t, map[string]string{"preallocate": "false"}).Reserve(&sdk.Pool{Total: 16 * sdk.GiB, Limit: 16 * sdk.GiB})
	if plan.Tick != 0 || plan.Floor != 0 {
		t.Errorf("got %+v", plan)
	}
}
