package main

import (
	"fmt"
	"slices"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/arbiter"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
)

// This file joins what the arbiter says of its members to what the pools say of themselves.

// joinArbiter adds the cards and the waits that only the arbiter knows of. It takes nil for no report.
func (m *psMachine) joinArbiter(report *sharing.Report) {
	if m.Arbiter = report; report == nil {
		return
	}
	for _, shared := range report.Cards {
		if !slices.ContainsFunc(m.Cards, func(card psCard) bool { return card.UUID == shared.UUID }) {
			m.Cards = append(m.Cards, psCard{UUID: shared.UUID, Total: shared.Total, Others: []engine.Process{}})
		}
	}
	// A newcomer that waits for room for its context has no device yet to say so.
	for _, pool := range m.Pools {
		if pool.Status != nil && pool.State != "paused" && slices.ContainsFunc(m.newSeatsOf(pool), isWaiting) {
			pool.State = "waiting"
		}
	}
}

func isWaiting(member arbiter.MemberStatus) bool { return member.State == "waiting" }

func (m psMachine) hasMembers() bool { return m.Arbiter != nil && len(m.Arbiter.Cards) > 0 }

func (m psMachine) membersOf(card psCard) []arbiter.MemberStatus {
	if m.Arbiter != nil {
		for _, shared := range m.Arbiter.Cards {
			if shared.UUID == card.UUID {
				return shared.Members
			}
		}
	}
	return nil
}

// newSeatsOf is a pool that answered as the arbiter sees it, on the cards where it has no device yet.
func (m psMachine) newSeatsOf(pool poolState) []arbiter.MemberStatus {
	var seats []arbiter.MemberStatus
	for _, card := range m.Cards {
		if slices.ContainsFunc(pool.Devices, func(d control.Device) bool { return d.UUID == card.UUID }) {
			continue
		}
		for _, member := range m.membersOf(card) {
			if member.PID == pool.PID && hasNameOf(pool, member) {
				seats = append(seats, member)
			}
		}
	}
	return seats
}

// hasNameOf allows for the arbiter, which makes a name plain and cuts a long one.
func hasNameOf(pool poolState, member arbiter.MemberStatus) bool {
	return pool.Name != "" && arbiter.NameOf(pool.Name) == member.Name
}

// A psTenant is one process on one card. Another user's, or a stopped one, has only the arbiter's side.
type psTenant struct {
	pool   poolState
	device *control.Device
	member *arbiter.MemberStatus
}

func (m psMachine) tenantsOf(card psCard) []psTenant {
	var tenants []psTenant
	for _, pool := range m.Pools {
		if pool.Status == nil {
			continue
		}
		for _, d := range pool.Devices {
			if d.UUID == card.UUID {
				tenants = append(tenants, psTenant{pool: pool, device: &d})
			}
		}
	}
	left := slices.Clone(m.membersOf(card))
	pair := func(same func(psTenant, arbiter.MemberStatus) bool) {
		for i, t := range tenants {
			at := slices.IndexFunc(left, func(member arbiter.MemberStatus) bool { return hasNameOf(t.pool, member) && same(t, member) })
			if t.member == nil && at >= 0 {
				member := left[at]
				tenants[i].member, left = &member, slices.Delete(left, at, at+1)
			}
		}
	}
	pair(func(t psTenant, member arbiter.MemberStatus) bool { return t.pool.PID == member.PID })
	// Across containers, the two sides have different pids for one process.
	pair(func(t psTenant, member arbiter.MemberStatus) bool {
		return t.device.Shared && t.device.Granted == member.Granted
	})
	for _, member := range left {
		tenants = append(tenants, psTenant{member: &member})
	}
	return tenants
}

// pid is 0 for a member that the arbiter cannot see.
func (t psTenant) pid() int {
	if t.device != nil {
		return t.pool.PID
	}
	return t.member.PID
}

// name is empty for a process that is no member.
func (t psTenant) name() string {
	if t.device != nil {
		return t.pool.Name
	}
	return t.member.Name
}

func (t psTenant) title() string {
	if t.name() == "" {
		return fmt.Sprint("process ", t.pid())
	}
	return fmt.Sprintf("%s (%s)", t.name(), processText(t.pid()))
}

// remarks are what is too rare for a column.
func (t psTenant) remarks() []string {
	var all []string
	if t.member != nil && t.member.Why != "" {
		all = append(all, t.member.Why)
	} else if t.device != nil {
		all = waits(*t.device)
	}
	d := t.device
	if d == nil {
		return all
	}
	if t.name() != "" && !d.Shared {
		all = append(all, noArbiter)
	}
	if d.Anchored > 0 {
		all = append(all, units.Size(d.Anchored)+" anchored")
	}
	if d.Shadowed > 0 && !d.Shared { // on a short card, nearly every member has shadows
		all = append(all, units.Size(d.Shadowed)+" shadowed")
	}
	if d.GateFailures > 0 {
		all = append(all, fmt.Sprintf("gate failures %d (last: %s)", d.GateFailures, d.LastGateFailure))
	}
	return all
}
