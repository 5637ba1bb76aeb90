package arbiter

import (
	"time"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// patience is how long a member may stay silent when it owes a report. It is above the 2 s
// that a first try to become quiet may take. Being wrong costs little: any report undoes it.
const patience = 5 * time.Second

// describe fills in the question, and the seats in its order.
func (a *Arbiter) describe() {
	now := a.started.Add(a.now)
	_, zone := now.Zone()
	q := &a.question
	*q = wire.Machine{
		Now: a.now, Wall: time.Duration(now.UnixNano()), Zone: time.Duration(zone) * time.Second,
		HostTotal: a.options.HostTotal, Cards: q.Cards[:0], Members: q.Members[:0],
	}
	for i, c := range a.cards {
		c.index = uint32(i)
		q.Cards = append(q.Cards, wire.Card{Total: c.total, Room: c.room()})
	}
	a.seats = a.seats[:0]
	for _, j := range a.jobs {
		first := len(a.seats)
		for _, m := range j.members {
			a.seats = append(a.seats, m.seats...)
		}
		for _, s := range a.seats[first:] {
			s.silent = s.silent || (s.owes && a.now-s.owesSince >= patience)
		}
		mustRun := cannotWait(a.seats[first:])
		for _, s := range a.seats[first:] {
			q.Members = append(q.Members, a.describeSeat(s, mustRun))
		}
	}
}

// cannotWait reports whether one of a job's seats cannot be made quiet. The others must
// then go on too, since its kernels may be waiting for theirs.
func cannotWait(job []*seat) bool {
	for _, s := range job {
		if s.silent || s.demand.Unquiet {
			return true
		}
	}
	return false
}

func (a *Arbiter) describeSeat(s *seat, mustRun bool) wire.Member {
	d, m := &s.demand, s.member
	described := wire.Member{
		Process: m.number, Job: m.job.number, Card: s.card.index, User: uint32(m.User), Name: m.Name,
		Priority: a.priorityOf(m), Guarantee: s.guarantee,
		Need: d.Need, Data: d.Data, Wanted: d.Wanted, Held: d.Held, Cached: d.Cached, HostHeld: d.HostHeld,
		Waiting: d.Waiting, Idle: s.idle(a.now),
	}
	s.least = max(d.Anchored, min(s.guarantee, d.Need))
	switch {
	case s.silent: // its memory counts as outside
		s.least = d.Held
		described.Need, described.Data, described.Wanted, described.Cached = d.Held, d.Held+d.Host, 0, 0
		described.Waiting, described.Idle = false, a.now-s.heardAt
	case mustRun || d.Stuck != "":
		s.least = max(s.least, d.Held-d.Cached)
	}
	described.Least = s.least
	return described
}

// idle counts on from the last report, so that an idle member need send none.
func (s *seat) idle(now time.Duration) time.Duration {
	if s.demand.Idle == 0 || s.demand.Waiting {
		return 0
	}
	return s.demand.Idle + now - s.heardAt
}

// noteDebt starts the clock on a seat from which a report is now due.
func (s *seat) noteDebt(now time.Duration) {
	d := &s.demand
	granted := d.Waiting && !s.sent.Wait && s.sent.Bytes >= s.sent.Goal && s.sent.Host >= s.sent.HostGoal
	owes := d.Heard != s.sent.Number || d.Moving || granted || d.Held > s.sent.Bytes || (s.sent.Wait && !d.Quiet && d.Held > 0)
	if owes && !s.owes {
		s.owesSince = now
	}
	s.owes = owes
}

// nextDeadline is the time until a seat would turn silent, or zero.
func (a *Arbiter) nextDeadline() (next time.Duration) {
	for _, s := range a.seats {
		if left := max(s.owesSince+patience-a.now, 1); s.owes && !s.silent && (next == 0 || left < next) {
			next = left
		}
	}
	return next
}
