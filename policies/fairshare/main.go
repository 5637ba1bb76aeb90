// Fairshare is the arbiter's default policy: whoever works has the card, and the idle wait on the host.
//
// It keeps host memory for the data that exists, picks the jobs that run (turns.go), gives
// them what they need and the others what is left (room.go), and has the host made ready (host.go).
package main

import (
	"time"

	"github.com/gpupolicy/gpupolicy/sdk"
)

var (
	idle    = sdk.Duration("idle", "1s", "a member counts as idle after this long with no GPU work")
	turn    = sdk.Duration("turn", "5s", "the shortest turn of busy members that do not fit together")
	maxHost = sdk.Size("max_host", "", "the host memory that all members together may pin; by default half of the host's")
)

func init() {
	sdk.Register(sdk.Policy{
		Name: "fairshare",
		Help: "whoever works has the card, the longest idle gives way, and the busy take turns",
		Init: func(sdk.Capabilities) error {
			forget()
			return nil
		},
		Arbitrate: arbitrate,
	})
}

// A round is one decision in the making. The one in use is kept, so that its lists are made once.
type round struct {
	*sdk.Machine
	grants  []sdk.Grant
	cards   []card
	jobs    []*job // in the order in which they are served
	next    time.Duration
	tickets uint64 // given out so far

	hostBudget uint64
	// hostSpare is what the budget leaves once all data that the cards cannot hold is on the host.
	hostSpare uint64
}

type card struct {
	left uint64 // of its room, not granted yet
	// data is that of all its members, and spilled the part that would stay on the host even with room.
	data, spilled uint64
	taken         bool // a running job has more than its least here
	queued        bool // a job that is ahead in line waits for this card
	growing       uint64
	scratch       uint64
}

var current round

func arbitrate(m *sdk.Machine) sdk.Allotment {
	r := &current
	r.Machine, r.next = m, 0
	r.grants, r.cards = zeroed(r.grants, len(m.Members)), zeroed(r.cards, len(m.Cards))
	r.admitRequests()
	r.grantLeast()
	r.lineUp()
	r.chooseRunners()
	r.shareOutRest()
	r.shareOutHost()
	return sdk.Allotment{Grants: r.grants, HostBudget: max(r.hostBudget, 1), Next: r.next}
}

// askAgainIn keeps the soonest of the moments at which the answer may change.
func (r *round) askAgainIn(d time.Duration) {
	if d > 0 && (r.next == 0 || d < r.next) {
		r.next = d
	}
}

func zeroed[T any](list []T, count int) []T {
	if cap(list) < count {
		return make([]T, count, 2*count)
	}
	clear(list[:count])
	return list[:count]
}

// above is a - b, or zero.
func above(a, b uint64) uint64 { return a - min(a, b) }

func onCard(m *sdk.Member) uint64 { return m.Held - m.Cached }

func main() {}
