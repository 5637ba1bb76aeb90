package arbiter

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// An Identity is who a member is, and what it asks for.
type Identity struct {
	PID, User int
	Name      string
	// Job names the rendezvous of which the process is a rank, or is empty. It counts only among one user's processes.
	Job       string
	Priority  int64
	Guarantee alloc.Limit
}

// A Member is one process.
type Member struct {
	Identity
	arbiter *Arbiter
	number  uint64
	job     *job // nil once it has left
	seats   []*seat
	send    func(device int, order alloc.Order)
}

// A job is the members that run or wait together.
type job struct {
	number  uint64
	name    string
	user    int
	members []*Member
}

// A seat is one member on one card.
type seat struct {
	member    *Member
	device    int // the member's own number for the card
	card      *card
	guarantee uint64
	refusal   string

	demand  alloc.Demand
	heardAt time.Duration
	// owesSince is when the seat last came to owe a report, if owes. It is silent once that is overdue.
	owes, silent bool
	owesSince    time.Duration

	least uint64
	goal  wire.Grant
	sent  alloc.Terms
	// exposed and hostExposed are the most that any order which it may still be following allows.
	exposed, hostExposed uint64

	waitingSince time.Duration
	heldUp       bool // this wait has been for another member
}

// Join adds a member. Send gets its orders under the arbiter's lock, so it must not block or call back.
func (a *Arbiter) Join(who Identity, send func(device int, order alloc.Order)) *Member {
	defer a.lock()()
	a.serial++
	who.Name = clipped(who.Name)
	m := &Member{Identity: who, arbiter: a, number: a.serial, send: send}
	at := slices.IndexFunc(a.jobs, func(j *job) bool { return who.Job != "" && j.name == who.Job && j.user == who.User })
	if at < 0 {
		at, a.jobs = len(a.jobs), append(a.jobs, &job{number: m.number, name: who.Job, user: who.User})
	}
	m.job = a.jobs[at]
	m.job.members = append(m.job.members, m)
	return m
}

// clipped is safe to print, and short enough for a policy's question.
func clipped(text string) string {
	text = units.Plain(text)
	for runes := []rune(text[:min(len(text), 4*wire.MaxNameBytes)]); len(text) > wire.MaxNameBytes; text = string(runes) {
		runes = runes[:len(runes)-1]
	}
	return text
}

// Leave frees the member's share at once. A second call does nothing.
func (m *Member) Leave() {
	a := m.arbiter
	defer a.lock()()
	if m.job == nil {
		return
	}
	for _, s := range m.seats {
		s.card.unseat(s, a.now)
	}
	if m.job.members = remove(m.job.members, m); len(m.job.members) == 0 {
		a.jobs = remove(a.jobs, m.job)
	}
	m.job, m.seats = nil, nil
	a.decideSoon()
}

func remove[T comparable](list []T, element T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == element })
}

// Tell takes a member's new state on one of its devices. After an error the caller should drop the member.
func (m *Member) Tell(device int, demand alloc.Demand) error {
	a := m.arbiter
	defer a.lock()()
	if m.job == nil {
		return nil
	}
	if err := checkDemand(&demand); err != nil {
		return err
	}
	s, err := m.seatFor(device, &demand)
	if err != nil {
		return err
	}
	if demand.Heard > s.sent.Number {
		return fmt.Errorf("it confirms order %d, and the last was %d", demand.Heard, s.sent.Number)
	}
	a.noteWait(s, demand.Waiting)
	s.demand, s.heardAt, s.silent, s.owes = demand, a.now, false, false
	s.demand.Stuck = clipped(demand.Stuck)
	if demand.Heard == s.sent.Number {
		s.exposed, s.hostExposed = s.sent.Bytes, s.sent.Host
	}
	s.card.measure(s, a.now)
	a.decideSoon()
	return nil
}

// The bounds of a believable demand, which keep sums from overflowing.
const (
	mostBytes = 1024 * units.TiB
	mostIdle  = 100 * 365 * 24 * time.Hour
)

func checkDemand(d *alloc.Demand) error {
	switch {
	case d.Card == "" || d.Card != clipped(d.Card):
		return fmt.Errorf("%.64q is not the name of a card", d.Card)
	case d.Total == 0 || max(d.Total, d.Margin, d.Need, d.Data, d.Held, d.Anchored, d.HostHeld) > mostBytes:
		return fmt.Errorf("its amounts must be under %s, and a card cannot be empty", units.Size(mostBytes))
	case d.Wanted > d.Data || d.Cached > d.Held || d.Host > d.HostHeld || (d.Free != nil && *d.Free > d.Total):
		return fmt.Errorf("a part of one of its amounts is larger than the whole")
	case d.Idle < 0 || d.Idle > mostIdle:
		return fmt.Errorf("it cannot have been idle for %v", d.Idle)
	}
	return nil
}

func (m *Member) seatFor(device int, demand *alloc.Demand) (*seat, error) {
	a := m.arbiter
	for _, s := range m.seats {
		if sameDevice, sameCard := s.device == device, s.card.uuid == demand.Card; sameDevice && sameCard {
			return s, nil
		} else if sameDevice || sameCard {
			return nil, fmt.Errorf("its device %d was card %s", s.device, s.card.uuid)
		}
	}
	seats := 0
	for _, c := range a.cards {
		seats += len(c.seats)
	}
	c := a.cardNamed(demand.Card)
	if seats >= wire.MaxMembers || (c == nil && len(a.cards) >= wire.MaxCards) {
		return nil, fmt.Errorf("an arbiter serves at most %d members on %d cards", wire.MaxMembers, wire.MaxCards)
	}
	if c == nil {
		c = &card{uuid: demand.Card, total: demand.Total, capacity: demand.Total}
		a.cards = append(a.cards, c)
	}
	s := &seat{member: m, device: device, card: c}
	if err := a.refusal(m.Identity, c); err != nil {
		s.refusal = err.Error()
	} else {
		s.guarantee = bytesOf(m.Guarantee, c.total)
	}
	m.seats, c.seats = append(m.seats, s), append(c.seats, s)
	return s, nil
}

func (a *Arbiter) cardNamed(uuid string) *card {
	if at := slices.IndexFunc(a.cards, func(c *card) bool { return c.uuid == uuid }); at >= 0 {
		return a.cards[at]
	}
	return nil
}

func (a *Arbiter) noteWait(s *seat, waiting bool) {
	switch {
	case waiting == s.demand.Waiting:
	case waiting:
		s.waitingSince, s.heldUp = a.now, false
	default:
		waited := a.now - s.waitingSince
		a.counters.Waits++
		a.counters.Waited += waited
		a.counters.LongestWait = max(a.counters.LongestWait, waited)
		if s.heldUp {
			a.counters.Switches++
		}
	}
}
