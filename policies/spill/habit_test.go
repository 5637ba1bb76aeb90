package main

import (
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/sdk"
	"github.com/gpupolicy/gpupolicy/sdk/policytest"
)

// A loop passes its limit at every step. It stands in for the engine and the card.
type loop struct {
	policy sdk.Policy
	pool   sdk.Pool
	excess uint64
}

func newLoop(t *testing.T, excess uint64) *loop {
	habit = habits{length: firstPhase}
	pool := sdk.Pool{Exclusive: true, Limit: 8 * sdk.GiB, Held: 8 * sdk.GiB, Live: 8 * sdk.GiB, RecentInUse: 8 * sdk.GiB, HostTotal: 64 * sdk.GiB}
	return &loop{policy: policytest.Start(t, nil), pool: pool, excess: excess}
}

// run makes steps of the given lengths for ten minutes, and returns the share of that time spent on round trips.
func (l *loop) run(withRoundTrip, withDataOnHost time.Duration) float64 {
	const total = 10 * time.Minute
	var travelling time.Duration
	p := &l.pool
	for end, ticked := p.Now+total, p.Now; p.Now < end; {
		step := withDataOnHost
		if p.Host == 0 {
			shortage := sdk.Shortage{TriedCache: true, Evictable: p.Held, Short: l.excess, HostRoom: p.HostTotal}
			shortage.Request.Size = l.excess
			recovery := l.policy.OOMRetry(p, &shortage)
			if p.Host, p.Evicted = l.excess, p.Evicted+l.excess; recovery.RestoreBelow > p.Live/2 {
				p.Host, step = 0, withRoundTrip
				travelling += step
			}
		}
		p.Now, p.Allocations = p.Now+step, p.Allocations+1000
		if p.Now-ticked >= time.Second {
			ticked = p.Now
			p.Host -= min(p.Host, l.policy.Tick(p).Restore)
		}
	}
	return travelling.Seconds() / total.Seconds()
}

func TestTheFasterHabitIsKeptAndFollowsTheJob(t *testing.T) {
	l := newLoop(t, sdk.GiB)
	const fast, slow = 100 * time.Millisecond, 130 * time.Millisecond
	if share := l.run(fast, slow); share < 0.9 {
		t.Errorf("data that every step uses came back for only %.2f of the time", share)
	}
	// A change of the job shows at the next trial, up to a minute later.
	if share := l.run(slow, fast); share > 0.2 {
		t.Errorf("unused data went to and fro for %.2f of the time", share)
	}
	if share := l.run(fast, slow); share < 0.8 {
		t.Errorf("data that is used again came back for only %.2f of the time", share)
	}
}

func TestCheapRoundTripsNeedNoTrial(t *testing.T) {
	if share := newLoop(t, 16*sdk.MiB).run(100*time.Millisecond, time.Second); share < 1 {
		t.Errorf("the data came back for only %.2f of the time", share)
	}
}

func TestWithoutExclusiveModeOnlyAPinOrATickBringsDataBack(t *testing.T) {
	l := newLoop(t, sdk.GiB)
	l.pool.Exclusive = false
	if share := l.run(100*time.Millisecond, time.Second); share != 0 {
		t.Errorf("the data came back for %.2f of the time", share)
	}
}
