package arbiter

import "github.com/gpupolicy/gpupolicy/internal/sandbox/wire"

// plainAllotment is all the strategy that the arbiter has. Nobody waits: those at work
// get what they need in the order in which they came, and the idle keep what is left.
func plainAllotment(m *wire.Machine, answer *wire.Allotment) {
	*answer = wire.Allotment{Grants: answer.Grants[:0]}
	left := make([]uint64, len(m.Cards))
	for i, c := range m.Cards {
		left[i] = c.Room
	}
	for _, member := range m.Members {
		left[member.Card] = above(left[member.Card], member.Least)
		answer.Grants = append(answer.Grants, wire.Grant{Bytes: member.Least})
	}
	raise := func(wish func(*wire.Member) uint64) {
		for i := range m.Members {
			member, grant := &m.Members[i], &answer.Grants[i]
			grant.Bytes = max(grant.Bytes, draw(&left[member.Card], grant.Bytes, wish(member)))
		}
	}
	raise(func(member *wire.Member) uint64 {
		if member.Idle > 0 {
			return 0
		}
		return member.Need
	})
	raise(func(member *wire.Member) uint64 { return member.Held - member.Cached })
	raise(func(member *wire.Member) uint64 { return member.Held })
}
