//go:build !wasm

package sdk_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

var (
	builtSharing = []testGuest{
		{name: "go", module: built("sharing/go")},
		{name: "rust", module: built("sharing/rust"), toolchain: true},
		{name: "c", module: built("sharing/c"), toolchain: true},
	}
	sharingProbes = slices.Concat(builtSharing, []testGuest{
		{name: "frozen rust", module: frozen("sharing-rust.wasm")},
		{name: "frozen c", module: frozen("sharing-c.wasm")},
	})
)

type sharingFile []struct {
	Name    string
	Machine wire.Machine
	Reply   json.RawMessage
}

func (g testGuest) startArbiter(t *testing.T) wire.Arbiter {
	t.Helper()
	_, instance := g.start(t, hostabi.Options{})
	return instance.(wire.Arbiter)
}

func allot(t *testing.T, in wire.Arbiter, machine *wire.Machine) (allotment wire.Allotment) {
	t.Helper()
	if decided, err := in.Arbitrate(machine, &allotment); !decided || err != nil {
		t.Fatalf("decided: %v, %v", decided, err)
	}
	return allotment
}

func TestGuestsGiveTheFrozenAllotments(t *testing.T) {
	each(t, sharingProbes, func(t *testing.T, g testGuest) {
		instance := g.startArbiter(t)
		if got, want := instance.Hooks(), wire.HookTick|wire.HookArbitrate; got != want {
			t.Errorf("its hooks are %v, want %v", got, want)
		}
		for _, q := range *fixture[sharingFile](t, "sharing.json") {
			t.Run(q.Name, func(t *testing.T) {
				checkReply(t, q.Reply, func(r *wire.Allotment) (bool, error) { return instance.Arbitrate(&q.Machine, r) })
			})
		}
	})
}

func TestGuestsReadWhatAPoolIsGranted(t *testing.T) {
	each(t, sharingProbes, func(t *testing.T, g testGuest) {
		checkHook(t, g.startArbiter(t), "tick", &wire.Pool{Shared: true, Granted: 1 << 40}, nil, []byte(`{"Release": 1099511627776, "Replan": true}`))
	})
}

// This fails for a new field until the probes read it.
func TestEveryFieldOfAMachineReachesEveryGuest(t *testing.T) {
	each(t, builtSharing, func(t *testing.T, g testGuest) {
		instance, machine := g.startArbiter(t), &(*fixture[sharingFile](t, "sharing.json"))[0].Machine
		last := allot(t, instance, machine)
		changeEachField(reflect.ValueOf(machine).Elem(), "Machine", func(field string) {
			got := allot(t, instance, machine)
			if reflect.DeepEqual(got, last) {
				t.Errorf("%s changed, and the reply did not", field)
			}
			last = got
		})
	})
}

func changeEachField(v reflect.Value, path string, changed func(path string)) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			changeEachField(v.Field(i), path+"."+v.Type().Field(i).Name, changed)
		}
		return
	case reflect.Slice:
		changeEachField(v.Index(0), path+"[0]", changed)
		return
	case reflect.Bool:
		v.SetBool(!v.Bool())
	case reflect.String:
		v.SetString(v.String() + "x")
	case reflect.Int64:
		v.SetInt(v.Int() + 1)
	default:
		v.SetUint(v.Uint() ^ 1)
	}
	changed(path)
}

func TestTheLargestMachineFits(t *testing.T) {
	machine := wire.Machine{HostTotal: 1}
	for i := range uint64(wire.MaxCards) {
		machine.Cards = append(machine.Cards, wire.Card{Total: i, Room: i / 2})
	}
	for i := range wire.MaxMembers {
		machine.Members = append(machine.Members, wire.Member{
			Card: uint32(i % wire.MaxCards), Name: fmt.Sprintf("%0*d", wire.MaxNameBytes, i), Priority: int64(i%3 - 1),
		})
	}
	var first *wire.Allotment
	each(t, sharingProbes, func(t *testing.T, g testGuest) {
		instance := g.startArbiter(t)
		for range 10 { // together more than the scratch space, so that a guest must start over at each call
			got := allot(t, instance, &machine)
			if first == nil {
				first = &got
			}
			if !reflect.DeepEqual(&got, first) {
				t.Fatal("its allotment differs from the first")
			}
		}
	})
}

func TestAPolicyForAPoolIsNotAskedToArbitrate(t *testing.T) {
	each(t, probes, func(t *testing.T, g testGuest) {
		if decided, err := g.startArbiter(t).Arbitrate(new(wire.Machine), new(wire.Allotment)); decided || err != nil {
			t.Errorf("decided: %v, %v", decided, err)
		}
	})
}
