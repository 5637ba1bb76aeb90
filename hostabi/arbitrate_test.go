package hostabi_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
	. "github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

// allotment is a reply with a list at that offset. Two short grants, of 5 and 6 bytes, lie at 24.
func allotment(offset, count int32) Code {
	return Reply(1, 24, 0, offset, count, 16, 0, 16, 0, 5, 0, 16, 0, 6, 0)
}

var twoMembers = wire.Machine{Cards: make([]wire.Card, 1), Members: make([]wire.Member, 2)}

func TestAnAllotmentMayStopAtTheLastFieldThatItUses(t *testing.T) {
	in := start(t, Policy(Hook("arbitrate", allotment(24, 2))).Bytes(), hostabi.Options{}).(wire.Arbiter)
	var got wire.Allotment
	decided, err := in.Arbitrate(&twoMembers, &got)
	if want := (wire.Allotment{Grants: []wire.Grant{{Bytes: 5}, {Bytes: 6}}}); !decided || err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v, %v, want %+v", got, decided, err, want)
	}
}

func TestHostileArbiters(t *testing.T) {
	threeGrants := Reply(1, 24, 0, 24, 3, 8, 0, 8, 0, 8, 0, 8, 0)
	for name, c := range map[string]struct {
		code Code
		want string
	}{
		"no grants":                {allotment(0, 0), "0 grants for 2 members"},
		"a grant too few":          {allotment(24, 1), "1 grants for 2 members"},
		"a grant too many":         {threeGrants, "3 grants for 2 members"},
		"more than there can be":   {allotment(24, wire.MaxMembers+1), "Allotment.Grants"},
		"grants outside the reply": {allotment(wire.ReplyBytes-16, 2), "Allotment.Grants"},
		"no reply":                 {Const(1), "bad reply"},
		"trap":                     {Seq(Const(-4), Load), "trap"},
		"endless loop":             {Forever(), tooLong},
	} {
		t.Run(name, func(t *testing.T) {
			policy := load(t, Policy(Hook("arbitrate", c.code)).Bytes(), hostabi.Options{})
			in := startOf(t, policy).(wire.Arbiter)
			decided, err := in.Arbitrate(&twoMembers, new(wire.Allotment))
			var fault *hostabi.Fault
			if decided || !errors.As(err, &fault) || fault.Hook != "arbitrate" {
				t.Fatalf("got %v, %v, want a fault of arbitrate", decided, err)
			}
			wantText(t, err, c.want)
			if _, again := in.Arbitrate(new(wire.Machine), new(wire.Allotment)); !errors.Is(again, err) {
				t.Errorf("asked after its fault, it gave %v", again)
			}
			if _, err := policy.Check(); !errors.As(err, &fault) || fault.Hook != "arbitrate" {
				t.Errorf("Check gave %v, want a fault of arbitrate", err)
			}
		})
	}
}

func TestCheckAsksAboutTheMostMembers(t *testing.T) {
	_, err := load(t, Policy(Hook("arbitrate", allotment(24, 2))).Bytes(), hostabi.Options{}).Check()
	wantText(t, err, "2 grants for 1024 members")
}
