package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/sdk"
	"github.com/gpupolicy/gpupolicy/sdk/policytest"
)

const first, second, third = 1000, 1001, 1002

func busy(user uint32, needGiB uint64) sdk.Member {
	return sdk.Member{User: user, Need: needGiB * sdk.GiB}
}

func TestGrants(t *testing.T) {
	asleep := sdk.Member{User: third, Need: 10 * sdk.GiB, Held: 10 * sdk.GiB, Cached: 4 * sdk.GiB, Idle: time.Hour}
	promised := sdk.Member{User: third, Least: 16 * sdk.GiB, Idle: time.Hour}
	elsewhere := sdk.Member{User: second, Card: 1, Need: 30 * sdk.GiB}
	for name, c := range map[string]struct {
		most    string
		members []sdk.Member
		wantGiB []uint64
	}{
		"more programs get a user no more":    {"100%", []sdk.Member{busy(first, 20), busy(second, 20), busy(second, 20), busy(second, 20)}, []uint64{12, 4, 4, 4}},
		"what one leaves others may have":     {"100%", []sdk.Member{busy(first, 2), busy(second, 20), busy(third, 20)}, []uint64{2, 11, 11}},
		"and so among one user's members":     {"100%", []sdk.Member{busy(first, 20), busy(second, 2), busy(second, 20)}, []uint64{12, 2, 10}},
		"the idle keep only what is left":     {"100%", []sdk.Member{asleep, busy(first, 20)}, []uint64{4, 20}},
		"spare room goes to those at work":    {"100%", []sdk.Member{asleep, busy(first, 1)}, []uint64{10, 14}},
		"a cap holds on an empty card":        {"25%", []sdk.Member{busy(first, 20), busy(first, 20)}, []uint64{3, 3}},
		"a cap counts a user's idle members":  {"50%", []sdk.Member{asleep, busy(third, 9)}, []uint64{3, 9}},
		"what cannot leave comes before both": {"50%", []sdk.Member{promised, busy(first, 20)}, []uint64{16, 8}},
		"each card is shared by itself":       {"100%", []sdk.Member{busy(first, 30), elsewhere}, []uint64{24, 16}},
	} {
		t.Run(name, func(t *testing.T) {
			policy := policytest.Start(t, map[string]string{"most": c.most})
			got := policy.Arbitrate(&sdk.Machine{Cards: []sdk.Card{{Room: 24 * sdk.GiB}, {Room: 16 * sdk.GiB}}, Members: c.members})
			if !slices.EqualFunc(got.Grants, c.wantGiB, func(g sdk.Grant, gib uint64) bool { return g == sdk.Grant{Bytes: gib * sdk.GiB} }) {
				t.Errorf("got %+v, want %v GiB", got.Grants, c.wantGiB)
			}
		})
	}
}

func TestItIsAskedAgainWhenAMemberTurnsIdle(t *testing.T) {
	policy := policytest.Start(t, map[string]string{"idle": "10s"})
	next := func(members ...sdk.Member) time.Duration {
		return policy.Arbitrate(&sdk.Machine{Cards: make([]sdk.Card, 1), Members: members}).Next.Round(time.Second)
	}
	if got := next(sdk.Member{Idle: time.Second}, sdk.Member{Idle: 7 * time.Second}, sdk.Member{Idle: time.Hour}); got != 3*time.Second {
		t.Errorf("got %v, want 3s", got)
	}
	if got := next(sdk.Member{}, sdk.Member{Idle: time.Hour}); got != 0 {
		t.Errorf("with nothing about to change: got %v, want never", got)
	}
}

func TestACapOfNothingIsRejected(t *testing.T) {
	if err := policytest.Check(map[string]string{"most": "0"}); err == nil || !strings.Contains(err.Error(), "above 0") {
		t.Errorf("got %v", err)
	}
}
