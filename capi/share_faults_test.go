package capi_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/ops/arbiter"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
	"github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

var seed = flag.Uint64("seed", 1, "of the moments at which TestSharingFaults kills and stops")

func TestSharingFaults(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"a dead member's share is free":              aDeadMembersShareIsFree,
		"a stopped member counts as outside":         aStoppedMemberCountsAsOutside,
		"an unquiet member keeps its memory":         anUnquietMemberKeepsItsMemory,
		"an unquiet rank keeps its job going":        anUnquietRankKeepsItsJobGoing,
		"a dead arbiter leaves no gate shut":         func(t *testing.T) { noGateStaysShut(t, syscall.SIGKILL) },
		"a stopped arbiter leaves none either":       func(t *testing.T) { noGateStaysShut(t, syscall.SIGSTOP) },
		"a faulting policy gets the fallback":        aFaultingPolicyGetsTheFallback,
		"members are killed":                         storm((*crowd).killMember, everyMoment...),
		"members are stopped":                        storm((*crowd).stopMember, everyMoment...),
		"a member is stopped for long as it leaves":  storm((*crowd).stopMemberForLong, leaving),
		"a member is stopped for long as it returns": storm((*crowd).stopMemberForLong, comingBack),
		"the arbiter is killed":                      storm((*crowd).killArbiter, everyMoment...),
		"the arbiter is stopped":                     storm((*crowd).stopArbiter, everyMoment...),
	})
}

func aDeadMembersShareIsFree(t *testing.T) {
	m := newMachine(t)
	m.arbiter()
	holder, waiter := m.member("holder", large), m.member("waiter", large)
	m.favour(holder)
	waiter.queue()
	holder.kill()
	if stats := waiter.expect("ok").pool(); stats.Host > 0 || len(m.seats()) != 1 {
		m.fatalf("the waiter has run with %d bytes on the host", stats.Host)
	}
	finish(waiter)
}

// runsFromTheHost has a member allocate beside one that cannot give way, and checks what the arbiter says of that one.
func runsFromTheHost(p, stuck *member, why string) {
	p.t.Helper()
	p.send(fmt.Sprint("alloc ", large))
	p.machine.until(stuck.name+" is known to be stuck", func() bool { return strings.Contains(stuck.seat().Why, why) })
	p.expect("ok").do("pass 3")
	if p.pool().Host == 0 {
		p.machine.fatalf("%s has had memory that %s could not give", p.name, stuck.name)
	}
}

func aStoppedMemberCountsAsOutside(t *testing.T) {
	m := newMachine(t)
	m.arbiter()
	other, stopped := m.member("other", 0), m.member("stopped", large)
	stopped.signal(syscall.SIGSTOP)
	runsFromTheHost(other, stopped, "counts as outside")
	stopped.signal(syscall.SIGCONT)
	other.ask("busy")
	m.until("the other has the card after all", other.hasCard)
	finish(other, stopped)
}

func anUnquietMemberKeepsItsMemory(t *testing.T) {
	m := newMachine(t)
	m.arbiter()
	other, jammed := m.member("other", 0), m.member("jammed", large)
	jammed.do("jam")
	runsFromTheHost(other, jammed, "its memory stays")
	jammed.do("pass")
	if stats := jammed.pool(); stats.Evicted > 0 || stats.GateFailures == 0 {
		m.fatalf("%d bytes have moved under running work, after %d failures of the gate", stats.Evicted, stats.GateFailures)
	}
	jammed.do("unjam")
	other.ask("busy")
	m.until("the other has the card after all", other.hasCard)
	finish(other, jammed)
}

func anUnquietRankKeepsItsJobGoing(t *testing.T) {
	m := newMachine(t, "FAKE_CUDA_DEVICES=2")
	m.arbiter()
	urgent := m.start("urgent", m.run("--priority 1", "member 0")).expect("ready")
	crowded, jammed := ranks(m)
	m.swap("fairshare", nil, map[string]string{"idle": "1h", "max_host": "4GiB"}) // an idle job gives way without waiting together
	jammed.do("jam")
	runsFromTheHost(urgent, jammed, "its memory stays")
	crowded.do("pass") // the jammed kernel may be waiting for this one
	if stats := crowded.pool(); stats.Evicted > 0 {
		m.fatalf("one rank has given up %d bytes while the other could not stop", stats.Evicted)
	}
	jammed.do("unjam")
	m.until("the urgent member has the card after all", func() bool {
		urgent.do("pass")
		return urgent.pool().Host == 0
	})
	finish(urgent, crowded, jammed)
}

func noGateStaysShut(t *testing.T, signal syscall.Signal) {
	m := newMachine(t)
	first := m.arbiter()
	var members []*member
	for _, name := range []string{"holder", "waiter"} { // neither can start an arbiter, which would let the waiter in too
		members = append(members, m.start(name, m.run("", fmt.Sprint("env ", sharing.EnvCommand, "=false member ", large))).expect("ready"))
	}
	holder, waiter := members[0], members[1]
	m.favour(holder)
	waiter.queue()
	first.signal(signal)
	waiter.expect("ok").do("alloc 128")
	holder.do("pass")

	if signal == syscall.SIGSTOP {
		first.signal(syscall.SIGCONT)
	} else {
		m.arbiter()
	}
	m.until("both are members again", func() bool { return holder.seat().Granted+waiter.seat().Granted > 0 && len(m.seats()) == 2 })
	finish(members...)
}

func aFaultingPolicyGetsTheFallback(t *testing.T) {
	m := newMachine(t)
	m.arbiter()
	holder, waiter := m.member("holder", large), m.member("waiter", large)
	m.favour(holder)
	waiter.queue()
	m.swap("trap.wasm", wasmtest.Policy(wasmtest.Hook("arbitrate", wasmtest.Unreachable)).Bytes(), nil)
	waiter.expect("ok")
	newcomer := m.member("newcomer", 128)
	if report := m.status(); report.PolicyFaults == 0 || !strings.Contains(report.LastFault, "trap") {
		m.fatalf("the fault is not on record")
	}
	finish(holder, waiter, newcomer)
}

// A crowd is busy members that take turns on one card.
type crowd struct {
	*machine
	random  *rand.Rand
	keeper  *os.Process // the arbiter
	members []*member
}

// A moment is something to wait for. It returns the index of the member that a fault then hits.
type moment func(*crowd) int

var everyMoment = []moment{anyTime, leaving, comingBack, anyTime, leaving, comingBack}

func anyTime(c *crowd) int {
	c.rest(500 * time.Millisecond)
	return c.random.IntN(len(c.members))
}

func leaving(c *crowd) int {
	return c.awaitSeat("leaves", func(s arbiter.MemberStatus) bool { return s.Held > s.Granted && s.Host > 0 })
}

func comingBack(c *crowd) int {
	return c.awaitSeat("comes back", func(s arbiter.MemberStatus) bool {
		return s.State == "waiting" && s.Granted > s.Held && s.Host > 0 && !strings.Contains(s.Why, "its turn")
	})
}

// storm strikes a crowd at each of the moments. All must then have a turn, and finish.
func storm(strike func(c *crowd, victim int), moments ...moment) func(*testing.T) {
	return func(t *testing.T) {
		t.Log("-seed", *seed)
		c := &crowd{machine: newMachine(t, "FAKE_CUDA_COPY_DELAY=50"), random: rand.New(rand.NewPCG(*seed, 0))}
		c.keeper = c.arbiter().Process
		for range 3 {
			c.members = append(c.members, c.newcomer())
		}
		for _, await := range moments {
			victim := await(c)
			c.rest(10 * time.Millisecond)
			strike(c, victim)
		}
		for _, p := range c.members {
			c.until(p.name+" has the card again", p.hasCard)
		}
		finish(c.members...)
	}
}

func (c *crowd) rest(most time.Duration) { time.Sleep(time.Duration(c.random.Int64N(int64(most)))) }

// newcomer does not wait, so that a fault may also find it making its context or its blocks.
func (c *crowd) newcomer() *member {
	p := c.start(fmt.Sprintf("member-%03d", c.random.IntN(1000)), c.run("", fmt.Sprint("member ", large)))
	p.send("busy")
	return p
}

func (c *crowd) awaitSeat(does string, matches func(arbiter.MemberStatus) bool) (index int) {
	c.t.Helper()
	c.until("some member "+does, func() bool {
		seats := slices.DeleteFunc(c.seats(), func(s arbiter.MemberStatus) bool { return !matches(s) })
		index = slices.IndexFunc(c.members, func(p *member) bool { return len(seats) > 0 && p.Process.Pid == seats[0].PID })
		return index >= 0
	})
	return index
}

func (c *crowd) killMember(victim int) {
	p := c.members[victim]
	if p.kill(); p.ProcessState.Exited() {
		c.fatalf("%s had ended by itself", p.name)
	}
	c.members[victim] = c.newcomer()
}

func (c *crowd) signal(p *os.Process, signal os.Signal) {
	if err := p.Signal(signal); err != nil {
		c.fatalf("process %d: %v", p.Pid, err)
	}
}

func (c *crowd) stopAWhile(p *os.Process) {
	c.signal(p, syscall.SIGSTOP)
	c.rest(600 * time.Millisecond)
	c.signal(p, syscall.SIGCONT)
}

func (c *crowd) stopMember(victim int) { c.stopAWhile(c.members[victim].Process) }

// stopMemberForLong lets it go on only once its orders are out of date, and another has run.
func (c *crowd) stopMemberForLong(victim int) {
	p := c.members[victim]
	p.signal(syscall.SIGSTOP)
	c.until(p.name+" counts as outside", func() bool { return strings.Contains(p.seat().Why, "counts as outside") })
	c.awaitSeat("runs", func(s arbiter.MemberStatus) bool { return s.State == "running" && s.PID != p.Process.Pid })
	p.signal(syscall.SIGCONT)
}

func (c *crowd) stopArbiter(int) { c.stopAWhile(c.keeper) }

// killArbiter waits for the members to start another, and shortens its turns.
func (c *crowd) killArbiter(int) {
	c.signal(c.keeper, syscall.SIGKILL)
	var next sharing.Report
	c.until("all have a new arbiter", func() bool {
		next = c.status()
		return next.PID != c.keeper.Pid && len(next.Cards) > 0 && len(next.Cards[0].Members) == len(c.members)
	})
	c.keeper, _ = os.FindProcess(next.PID) // it cannot fail on Unix
	c.swap("fairshare", nil, map[string]string{"turn": "200ms", "idle": "200ms", "max_host": "4GiB"})
}
