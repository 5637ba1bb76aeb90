package main

import (
	"slices"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/sdk"
	"github.com/gpupolicy/gpupolicy/sdk/policytest"
)

// contest is two jobs of 16 GiB on a card with room for one. The first has the card.
type contest struct {
	policy  sdk.Policy
	members []sdk.Member
}

func newContest(t *testing.T) *contest {
	const size = 16 * sdk.GiB
	return &contest{policytest.Start(t, nil), []sdk.Member{
		{Job: 1, Need: size, Data: size, Held: size},
		{Job: 2, Need: size, Data: size, Idle: time.Hour},
	}}
}

func (c *contest) at(now time.Duration) sdk.Allotment {
	return c.policy.Arbitrate(&sdk.Machine{
		Now: now, HostTotal: 256 * sdk.GiB, Cards: []sdk.Card{{Total: 17 * sdk.GiB, Room: 16 * sdk.GiB}}, Members: slices.Clone(c.members),
	})
}

// exchange gives a job the card from now, in a switch that takes so long, and returns the length of its turn.
func (c *contest) exchange(t *testing.T, to int, now, took time.Duration) time.Duration {
	t.Helper()
	winner, loser := &c.members[to], &c.members[1-to]
	winner.Waiting, winner.Idle = true, 0
	if got := c.at(now); got.Grants[to].Wait || !got.Grants[1-to].Wait {
		t.Fatalf("at %v it is not the turn of job %d: %+v", now, to, got)
	}
	winner.Waiting, winner.Held, loser.Waiting, loser.Held = false, loser.Held, true, 0
	return c.at(now + took).Next
}

func TestATurnIsTwentySwitchesLong(t *testing.T) {
	c := newContest(t)
	c.at(0)
	// Until three slow switches have been seen, they may only have been making host pages.
	for i, want := range []time.Duration{16 * time.Second, 16 * time.Second, 80 * time.Second} {
		if got := c.exchange(t, 1-i%2, time.Duration(i+1)*time.Hour, 4*time.Second); got.Round(time.Second) != want {
			t.Errorf("turn %d lasts %v, want %v", i, got, want)
		}
	}
}

func TestGrowingIntoFreeRoomIsNoMeasureOfASwitch(t *testing.T) {
	c := newContest(t)
	grower := &c.members[0]
	grower.Held, grower.Wanted, grower.Waiting = 0, grower.Data, true
	c.at(0)
	grower.Held, grower.Wanted, grower.Waiting = grower.Data, 0, false
	c.at(time.Millisecond)
	if got := c.exchange(t, 1, time.Hour, time.Second); got.Round(time.Second) != 16*time.Second {
		t.Errorf("the turn lasts %v", got)
	}
}

func TestAJobThatNeverStopsWaitingLosesItsTurn(t *testing.T) {
	c := newContest(t)
	c.members[0].Waiting = true
	c.members[1].Waiting, c.members[1].Idle = true, 0
	now := time.Duration(0)
	for got := c.at(now); got.Grants[1].Wait; got = c.at(now) {
		if now += got.Next; got.Next == 0 || now > time.Minute {
			t.Fatalf("at %v the second job still waits: %+v", now, got)
		}
	}
}
