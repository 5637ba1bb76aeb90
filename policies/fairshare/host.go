package main

import "github.com/gpupolicy/gpupolicy/sdk"

// This file shares out the host's memory.

// hostRounding is for the pages that a move rounds up to.
const hostRounding = 4 * largePage

// forExchanges is kept from the budget, so that of two members that change places one can always begin.
func (r *round) forExchanges() uint64 { return min(512*sdk.MiB, r.hostBudget/8) }

func sizeOf(m *sdk.Member) uint64 { return max(m.Data, m.Need) }

// admitRequests takes out of the question each request for which the cards and the host together have no place.
// So the newcomer is refused, and the others lose nothing.
func (r *round) admitRequests() {
	if r.hostBudget = r.HostTotal / 2; maxHost.IsSet() {
		r.hostBudget = maxHost.Get()
	}
	for i := range r.Members {
		m := &r.Members[i]
		c := &r.cards[m.Card]
		c.data, c.spilled = c.data+sizeOf(m)-m.Wanted, c.spilled+above(m.Data, m.Need)
	}
	r.hostSpare = r.hostBudget - r.forExchanges()
	for i := range r.cards {
		r.cards[i].left = r.Cards[i].Room
		r.cards[i].data = max(r.cards[i].data, r.cards[i].spilled)
		r.hostSpare = above(r.hostSpare, r.shortBy(uint32(i))+r.cards[i].spilled)
	}
	for i := range r.Members {
		m := &r.Members[i]
		c, before := &r.cards[m.Card], r.shortBy(m.Card)
		c.data += m.Wanted
		if more := r.shortBy(m.Card) - before; more <= r.hostSpare {
			r.hostSpare -= more
		} else {
			c.data, m.Data, m.Need = c.data-m.Wanted, m.Data-m.Wanted, above(m.Need, m.Wanted)
		}
	}
}

// shareOutHost gives first to data that must lie on the host, then to pages made ahead, and then to whoever may ask.
func (r *round) shareOutHost() {
	left := r.hostBudget - r.forExchanges()/2
	give := func(i int, bytes uint64) uint64 {
		bytes = min(bytes, left)
		r.grants[i].Host, left = r.grants[i].Host+bytes, left-bytes
		return bytes
	}
	r.each(func(j *job, i int, m *sdk.Member) {
		stays := r.grants[i].Bytes
		if !j.runs() { // it brings nothing back
			stays = min(stays, onCard(m)+m.Wanted)
		}
		give(i, above(m.Data, min(stays, m.Need)))
	})
	r.each(func(_ *job, i int, _ *sdk.Member) {
		if r.grants[i].Host > 0 {
			give(i, hostRounding)
		}
	})
	for k := len(r.jobs) - 1; k >= 0; k-- { // the last in line will be the first to be asked
		j := r.jobs[k]
		for i := j.first; i < j.end; i++ {
			if m, grant := &r.Members[i], &r.grants[i]; r.isShort(m.Card) {
				// At worst it alone has on the host all that the card lacks, with the others' cushions.
				most := r.shortBy(m.Card) + r.Cards[m.Card].Room/50 + hostRounding + above(m.Data, m.Need)
				grant.Ready = give(i, min(above(min(grant.Bytes, m.Data), m.Least), above(most, above(m.Data, grant.Bytes))))
				if j.standing == resting {
					grant.Shadow = grant.Ready
				}
			}
		}
	}
	for i := range r.Members {
		grant := &r.grants[i]
		more := grant.Host + left/uint64(len(r.Members)-i)
		give(i, above(more-more%(4*growthStep), grant.Host))
		grant.Host = max(grant.Host, 1) // zero would mean all of its data
	}
}
