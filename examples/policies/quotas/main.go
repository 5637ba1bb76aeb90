// Quotas is a policy for the arbiter: each user at work gets an equal share of a
// card, however many programs they start, and what one leaves unused others may have.
//
// Nobody takes turns. A member whose grant is short of its need runs on, partly from the host.
package main

import (
	"errors"
	"time"

	"github.com/gpupolicy/gpupolicy/sdk"
)

var (
	most = sdk.Share("most", "100%", "the most of a card's room that one user may have, even when the rest is unused")
	idle = sdk.Duration("idle", "1s", "a member counts as idle after this long with no GPU work")
)

func check(sdk.Capabilities) error {
	if most.Get() == 0 {
		return errors.New("most must be above 0")
	}
	return nil
}

func atWork(m *sdk.Member) bool { return m.Idle <= idle.Get() }

// wishes are served in this order, each from what those before it leave.
var wishes = []func(*sdk.Member, *sdk.Card) uint64{
	func(m *sdk.Member, _ *sdk.Card) uint64 { return ifAtWork(m, m.Need) },
	func(m *sdk.Member, _ *sdk.Card) uint64 { return m.Held - m.Cached }, // the data of the idle
	func(m *sdk.Member, _ *sdk.Card) uint64 { return m.Held },
	func(m *sdk.Member, c *sdk.Card) uint64 { return ifAtWork(m, c.Room) }, // to grow without asking
}

func ifAtWork(m *sdk.Member, bytes uint64) uint64 {
	if atWork(m) {
		return bytes
	}
	return 0
}

func arbitrate(m *sdk.Machine) sdk.Allotment {
	allotment := m.Allot(func(member *sdk.Member) sdk.Grant { return sdk.Grant{Bytes: member.Least} })
	for i, users := range usersByCard(m, allotment.Grants) {
		card := &m.Cards[i]
		for _, wish := range wishes {
			serve(users, card, wish)
		}
	}
	allotment.Next = untilOneIsIdle(m.Members)
	return allotment
}

// A user is one user's members on one card, and their grants.
type user struct {
	members []*sdk.Member
	grants  []*sdk.Grant
	claims  []claim
}

func usersByCard(m *sdk.Machine, grants []sdk.Grant) [][]*user {
	byCard, found := make([][]*user, len(m.Cards)), map[[2]uint32]*user{}
	for i := range m.Members {
		member := &m.Members[i]
		key := [2]uint32{member.Card, member.User}
		u := found[key]
		if u == nil {
			u = new(user)
			found[key], byCard[member.Card] = u, append(byCard[member.Card], u)
		}
		u.members, u.grants, u.claims = append(u.members, member), append(u.grants, &grants[i]), append(u.claims, claim{})
	}
	return byCard
}

// serve raises the grants toward one wish: evenly among the users, and then among each user's members.
func serve(users []*user, card *sdk.Card, wish func(*sdk.Member, *sdk.Card) uint64) {
	totals := make([]claim, len(users))
	for i, u := range users {
		for k, member := range u.members {
			has := u.grants[k].Bytes
			u.claims[k] = claim{has: has, wants: max(has, wish(member, card))}
			totals[i].has += has
			totals[i].wants += u.claims[k].wants
		}
		totals[i].wants = min(totals[i].wants, sdk.ShareOf(most.Get(), card.Room))
	}
	level(totals, card.Room)
	for i, u := range users {
		level(u.claims, totals[i].has)
		for k, grant := range u.grants {
			grant.Bytes = u.claims[k].has
		}
	}
}

// untilOneIsIdle is when to be asked again: a member that stays idle reports nothing more.
func untilOneIsIdle(members []sdk.Member) (soonest time.Duration) {
	for i := range members {
		if m := &members[i]; m.Idle > 0 && atWork(m) {
			if left := idle.Get() - m.Idle + 1; soonest == 0 || left < soonest {
				soonest = left
			}
		}
	}
	return soonest
}

func init() {
	sdk.Register(sdk.Policy{Name: "quotas", Help: "an equal share of a card for each user at work", Init: check, Arbitrate: arbitrate})
}

func main() {}
