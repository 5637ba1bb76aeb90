package main

import (
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/sdk"
)

func TestTheNewestMakesWayOnlyOnAFirstPassOverAModel(t *testing.T) {
	unwinding = unwindings{}
	t.Cleanup(func() { unwinding = unwindings{} })
	newestLeaves := func(now time.Duration, wantedBorn uint64) bool {
		victims := fetch(&sdk.Pool{Now: now, Held: 8 * sdk.GiB, RecentInUse: 8 * sdk.GiB}, &sdk.Eviction{Candidates: []sdk.Candidate{
			{Size: 64 * sdk.MiB, Born: wantedBorn, Uses: 2, Unused: 500, OnHost: true, Wanted: true},
			{Size: 64 * sdk.MiB, Born: 900, Uses: 2, Unused: 20},
		}})
		return len(victims.Order) == 2
	}
	if !newestLeaves(0, 10) || !newestLeaves(0, 11) {
		t.Error("weights that are wanted in the order of their loading did not come back")
	}
	if newestLeaves(0, 9) || newestLeaves(time.Second, 300) {
		t.Error("the activation that a backward pass needs next made way")
	}
	if !newestLeaves(2*time.Minute, 301) {
		t.Error("a model that is loaded later is still taken for a backward pass")
	}
}

func TestPagesAreWholeOnlyWhileEveryStepSpills(t *testing.T) {
	evictedAt = 0
	t.Cleanup(func() { evictedAt = 0 })
	pool := sdk.Pool{Now: time.Second, Limit: 8 * sdk.GiB, HostTotal: 64 * sdk.GiB, Host: sdk.GiB, Evicted: 4 * sdk.GiB}
	whole := func(p sdk.Pool) bool {
		return grow(&p, &sdk.Request{Size: 20 * sdk.MiB, Missing: 20 * sdk.MiB, PageSize: 2 * sdk.MiB}).WholePages
	}
	if whole(pool) {
		t.Error("they are whole in a job that has only given way to others")
	}
	oomRetry(&pool, &sdk.Shortage{Cause: sdk.CauseLimit, TriedCache: true, Short: sdk.MiB, Evictable: sdk.GiB, HostRoom: sdk.GiB})
	once, later := pool, pool
	once.Evicted, later.Now = pool.Host, 2*time.Minute
	if !whole(pool) || whole(once) || whole(later) {
		t.Errorf("in a job that spills at every step: %t; that has spilled once: %t; that has stopped: %t", whole(pool), whole(once), whole(later))
	}
}
