package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/sdk"
)

// A job is the members that run or wait together, and what is remembered of them between decisions.
type job struct {
	number     uint64
	first, end int // its part of Members
	present    bool

	priority int64
	idle     time.Duration // the least of its members'
	waiting  bool
	// lacking is what its members need beyond what they hold, and onHost the part of that which is data to copy.
	lacking, onHost uint64

	standing standing
	since    time.Duration // when it came to its standing
	// ticket orders the queue. A job that jumped it keeps that place during its turn, so that it starves no larger one.
	ticket uint64
	jumped bool
	// toBring and toCopy are lacking and onHost as its turn was called, and turnEnds is when that is over.
	toBring, toCopy uint64
	turnEnds        time.Duration
}

// A standing is a job's place in line among those of its priority: the lower is served first.
type standing int

const (
	arriving standing = iota // its turn has been called, and its data is on the way
	inTurn
	queued
	overtime // it runs, but gives way to any job that is queued
	resting  // it is idle
)

var known map[uint64]*job

// lineUp brings the jobs up to date, and sorts them. The last order is nearly right, which makes that quick.
func (r *round) lineUp() {
	for _, j := range r.jobs {
		j.present = false
	}
	for i := 0; i < len(r.Members); {
		j := known[r.Members[i].Job]
		if j == nil {
			j = &job{number: r.Members[i].Job, standing: resting}
			known[j.number], r.jobs = j, append(r.jobs, j)
		}
		i = j.gather(r.Members, i)
		r.advance(j)
	}
	r.jobs = slices.DeleteFunc(r.jobs, func(j *job) bool {
		if !j.present {
			delete(known, j.number)
		}
		return !j.present
	})
	slices.SortFunc(r.jobs, ahead)
}

// gather reads the job's members, which start at first, and returns where they end.
func (j *job) gather(members []sdk.Member, first int) int {
	j.present, j.first, j.waiting, j.lacking, j.onHost = true, first, false, 0, 0
	j.priority, j.idle = members[first].Priority, members[first].Idle
	for j.end = first; j.end < len(members) && members[j.end].Job == j.number; j.end++ {
		m := &members[j.end]
		j.priority, j.idle = max(j.priority, m.Priority), min(j.idle, m.Idle)
		j.waiting, j.lacking = j.waiting || m.Waiting, j.lacking+above(m.Need, m.Held)
		if m.Waiting {
			j.onHost += min(above(m.Need, m.Held), above(m.Data-m.Wanted, onCard(m)))
		}
	}
	return j.end
}

func (r *round) advance(j *job) {
	if j.idle > 0 && j.idle >= idle.Get() {
		j.standing = resting
		return
	}
	if j.standing == resting {
		r.enqueue(j)
	}
	if j.standing == arriving && (!j.waiting || r.Now >= j.arrivesBy()) {
		notePace(j.toCopy, r.Now-j.since)
		j.turnEnds = r.Now + max(turn.Get(), switchesATurn*switchTime(j.toBring))
		j.standing = inTurn
	}
	if j.standing == inTurn && r.Now >= j.turnEnds {
		j.standing = overtime
	}
}

func (r *round) enqueue(j *job) {
	r.tickets++
	j.standing, j.since, j.ticket = queued, r.Now, r.tickets
}

// place is the standing by which a job is served.
func (j *job) place() standing {
	if j.jumped && j.standing < queued {
		return queued
	}
	return j.standing
}

// arrivesBy is when a turn starts even though the job still waits. It allows twice the time that making host pages takes.
func (j *job) arrivesBy() time.Duration {
	return j.since + turn.Get() + time.Duration(j.toBring/sdk.GiB)*time.Second
}

func ahead(a, b *job) int {
	switch {
	case (a.standing == resting) != (b.standing == resting):
		return cmp.Compare(a.standing, b.standing)
	case a.standing == resting: // the longest idle is the first to lose its room
		return cmp.Or(cmp.Compare(a.idle, b.idle), cmp.Compare(a.number, b.number))
	case a.priority != b.priority:
		return cmp.Compare(b.priority, a.priority)
	case a.place() != b.place():
		return cmp.Compare(a.place(), b.place())
	case a.place() == queued:
		return cmp.Compare(a.ticket, b.ticket)
	case a.standing == overtime: // the one that has run longest is the first to stop
		return cmp.Or(cmp.Compare(b.since, a.since), cmp.Compare(a.number, b.number))
	}
	return cmp.Or(cmp.Compare(a.since, b.since), cmp.Compare(a.number, b.number))
}

// chooseRunners goes down the line. A job runs if it fits beside those ahead of it, or has its cards to itself.
func (r *round) chooseRunners() {
	anyQueued := false
	for _, j := range r.jobs {
		switch {
		case j.standing == resting:
		case !r.mayRun(j):
			r.holdBack(j)
			anyQueued = true
		case j.standing != queued:
			r.grantNeed(j)
		default:
			j.standing, j.since, j.toBring, j.toCopy = arriving, r.Now, j.lacking, j.onHost
			j.jumped = r.jumpsTheLine(j)
			r.advance(j)
			r.grantNeed(j)
		}
	}
	for _, j := range r.jobs {
		if j.standing == inTurn && anyQueued {
			r.askAgainIn(j.turnEnds - r.Now)
		} else if j.standing == arriving && anyQueued {
			r.askAgainIn(j.arrivesBy() - r.Now)
		}
		if j.standing != resting && j.idle > 0 {
			r.askAgainIn(idle.Get() - j.idle)
		}
	}
}

func (r *round) holdBack(j *job) {
	if j.standing != queued {
		r.enqueue(j)
	}
	for i := j.first; i < j.end; i++ {
		r.grants[i].Wait, r.cards[r.Members[i].Card].queued = true, true
	}
}

func (r *round) jumpsTheLine(j *job) bool {
	return slices.ContainsFunc(r.Members[j.first:j.end], func(m sdk.Member) bool { return r.cards[m.Card].queued })
}

// switchesATurn keeps switching to a twentieth of the time.
const switchesATurn = 20

// paces are the seconds a GiB of the last switches. They start at a copy out and in over PCIe 5.
var paces [3]float64

func forget() { known, current, paces = map[uint64]*job{}, round{}, [3]float64{0.05, 0.05, 0.05} }

func notePace(bytes uint64, took time.Duration) {
	if bytes >= sdk.GiB/4 && took > 0 { // a smaller move shows only what it costs to start
		paces = [3]float64{paces[1], paces[2], took.Seconds() * sdk.GiB / float64(bytes)}
	}
}

// switchTime goes by the best recent pace, since a first switch also makes the host pages.
func switchTime(bytes uint64) time.Duration {
	return time.Duration(slices.Min(paces[:]) * float64(bytes) / sdk.GiB * float64(time.Second))
}
