// The sharing probe is no strategy: its replies depend on every field of a Machine, and on
// those of a Pool that came with sharing. Its twins in Rust and C must answer the same.
package main

import (
	"time"

	"github.com/gpupolicy/gpupolicy/sdk"
)

// fold is not changed by zeros at the end, so a new field leaves the frozen replies as they are.
func fold(values ...uint64) (sum uint64) {
	for i := len(values) - 1; i >= 0; i-- {
		sum = sum*31 + values[i]
	}
	return sum
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func text(s string) (sum uint64) {
	for i := range len(s) {
		sum = sum*31 + uint64(s[i])
	}
	return sum
}

func arbitrate(m *sdk.Machine) sdk.Allotment {
	allotment := m.Allot(func(p *sdk.Member) sdk.Grant {
		grant := sdk.Grant{Wait: p.Priority < 0, Shadow: text(p.Name), Host: p.HostHeld}
		grant.Bytes = fold(p.Process, p.Job, uint64(p.Card), uint64(p.User), uint64(p.Priority), p.Guarantee, p.Least,
			p.Need, p.Data, p.Wanted, p.Held, p.Cached, bit(p.Waiting), uint64(p.Idle))
		if p.Waiting { // so that a grant left over from the last call would show
			grant.Ready = p.Need
		}
		return grant
	})
	var cards uint64
	for _, c := range m.Cards {
		cards = fold(fold(c.Total, c.Room), cards)
	}
	allotment.HostBudget = fold(cards, uint64(m.Now), uint64(m.Wall), uint64(m.Zone), m.HostTotal)
	allotment.Next, allotment.NoOpinion = m.Now+time.Second, m.HostTotal == 0
	return allotment
}

func tick(p *sdk.Pool) sdk.Adjustment { return sdk.Adjustment{Release: p.Granted, Replan: p.Shared} }

func init() { sdk.Register(sdk.Policy{Name: "sharing", Tick: tick, Arbitrate: arbitrate}) }

func main() {}
