package replay

import (
	"cmp"
	"fmt"
	"time"
)

// Sharing is the part of a Result that only a shared card has.
type Sharing struct {
	// Elapsed is the scenario's virtual time, with all waits.
	Elapsed time.Duration `json:"elapsed_ns"`
	// Switches counts the waits for which another process had to give way.
	Switches uint64 `json:"switches"`
	// ArbiterSwaps counts the later share lines that were followed.
	ArbiterSwaps uint64           `json:"arbiter_swaps"`
	Processes    []*ProcessResult `json:"processes"`
	// History is nil unless Options.Timeline is set.
	History *History `json:"-"`
}

// A ProcessResult is how one process fared. Memory is in bytes.
type ProcessResult struct {
	Name      string `json:"name"`
	User      uint32 `json:"user"`
	Job       string `json:"job,omitempty"`
	Priority  int64  `json:"priority"`
	Guarantee uint64 `json:"guarantee_bytes"`
	// PoolPolicy is its own policy, as of its end.
	PoolPolicy string `json:"policy"`

	// Started and Ended are times since the scenario's start. Exited is set if an exit step ended it.
	Started time.Duration `json:"started_ns"`
	Ended   time.Duration `json:"ended_ns"`
	Exited  bool          `json:"exited"`

	// Worked is the kernel time that it had, and WorkLeft what it still had to do at its end.
	Worked   time.Duration `json:"worked_ns"`
	WorkLeft time.Duration `json:"work_left_ns"`
	// WorkedFromHost is the part of Worked during which some of its live data was on the host.
	WorkedFromHost time.Duration `json:"worked_from_host_ns"`
	// Waited is the sum of its kernels' waits at the gate, and LongestWait the longest.
	Waited      time.Duration `json:"waited_ns"`
	LongestWait time.Duration `json:"longest_wait_ns"`
	// SlowestAlloc is the longest that its start or an alloc step took.
	SlowestAlloc time.Duration `json:"slowest_alloc_ns"`

	PeakLive uint64 `json:"peak_live_bytes"`
	PeakHeld uint64 `json:"peak_held_bytes"`
	PeakHost uint64 `json:"peak_host_bytes"`
	Evicted  uint64 `json:"evicted_bytes"`
	// Refusals counts the requests that should have been served and were not.
	Refusals uint64 `json:"refusals"`
}

// sumUp is called once, as the member ends.
func (m *member) sumUp() {
	progress, r := m.progress(), m.result
	m.Ended, m.Worked, m.WorkLeft = m.clock.Elapsed(), progress.Worked, progress.Left
	m.Waited, m.LongestWait, m.PoolPolicy = m.program.WaitedInAll(), progress.Waited, m.Policy.Name()
	r.DriverSeconds += m.card.driverTime().Seconds()
	for _, s := range m.engine.Stats() {
		m.PoolPolicy, m.PeakLive, m.PeakHeld, m.PeakHost, m.Evicted = s.Policy, s.PeakLive, s.PeakHeld, s.PeakHost, s.Evicted
		r.PeakLive, r.PeakHeld, r.PeakHost = max(r.PeakLive, s.PeakLive), max(r.PeakHeld, s.PeakHeld), max(r.PeakHost, s.PeakHost)
		r.Evicted, r.PageMoves = r.Evicted+s.Evicted, r.PageMoves+s.PageMoves
		r.PolicyCalls, r.PolicyFaults, r.LastFault = r.PolicyCalls+s.PolicyCalls, r.PolicyFaults+s.PolicyFaults, cmp.Or(s.LastFault, r.LastFault)
	}
}

func (g *team) sumUp() {
	for _, m := range g.alive {
		m.sumUp()
	}
	r, counters := g.result, g.arbiter.Status().Counters
	r.Elapsed, r.Switches = g.clock.Elapsed(), counters.Switches
	r.PolicyFaults, r.LastFault = r.PolicyFaults+counters.PolicyFaults, cmp.Or(counters.LastFault, r.LastFault)
	if g.Test && r.PolicyFaults > 0 && len(r.Failures) == 0 {
		r.Failures = append(r.Failures, fmt.Sprintf("%s: a policy faulted: %s", g.trace.Name, r.LastFault))
	}
}
