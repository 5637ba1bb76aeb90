package capi_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// sideBySide runs tests that mostly wait. With t.Parallel, only one for each core would run at a time.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	t.Helper()
	dependOnSources(t)
	t.Run("a member alone", aMemberAlone) // first, or each of the others would compile the policies
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

func TestSharing(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"busy members take turns":                     busyMembersTakeTurns,
		"a member with only a context comes to rest":  aMemberWithOnlyAContextComesToRest,
		"the first member starts the arbiter":         theFirstMemberStartsTheArbiter,
		"a newcomer makes its context on a full card": aNewcomerMakesItsContextOnAFullCard,
		"free memory ignores a neighbour":             freeMemoryIgnoresANeighbour,
		"a program cannot lift its grant":             aProgramCannotLiftItsGrant,
		"a refusal names the members":                 aRefusalNamesTheMembers,
		"a guarantee beyond the card is refused":      aGuaranteeBeyondTheCardIsRefused,
		"a driver without host pages is refused":      aDriverWithoutHostPagesIsRefused,
		"two cards run or wait together":              twoCardsRunOrWaitTogether,
		"ranks run or wait together":                  ranksRunOrWaitTogether,
		"an interrupt ends a wait at the gate":        anInterruptEnds("pass", "interrupted"),
		"an interrupt ends an allocation's wait":      anInterruptEnds("alloc 128", "refused 2"),
		"an interrupt ends a capture's wait":          anInterruptEnds("capture", "ok"),
	})
}

func aMemberAlone(t *testing.T) {
	m := newMachine(t)
	m.arbiter()
	finish(m.member("alone", large))
}

func aMemberWithOnlyAContextComesToRest(t *testing.T) {
	m := newMachine(t)
	m.arbiter()
	bare := m.member("bare", 0)
	m.until("it has been idle for several of the policy's idle times", func() bool { return bare.seat().Idle > time.Second })
	finish(bare)
}

func busyMembersTakeTurns(t *testing.T) {
	m := newMachine(t)
	m.arbiter()
	members := []*member{m.member("a", large), m.member("b", large), m.member("c", large)}
	for _, p := range members {
		p.ask("busy")
	}
	for range 2 {
		for _, p := range members {
			m.until(p.name+" waits on the host", func() bool { return p.awaitsTurn() && p.seat().Host > 0 })
			m.until(p.name+" has the card", p.hasCard)
		}
	}
	finish(members...)
	for _, p := range members {
		if said := p.said.String(); said != "" {
			t.Errorf("%s says %q", p.name, said)
		}
	}
}

func procFile(t *testing.T, pid int, name string) string {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func descriptors(t *testing.T, pid int) map[string]bool {
	t.Helper()
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	targets := map[string]bool{}
	for _, link := range links {
		// Any two Go programs have their own of the last three.
		if target, err := os.Readlink(link); err == nil && target != os.DevNull && !strings.HasPrefix(target, "anon_inode:") && !strings.HasPrefix(target, "/sys/") {
			targets[target] = true
		}
	}
	if len(targets) == 0 {
		t.Fatalf("process %d shows no descriptors", pid)
	}
	return targets
}

func theFirstMemberStartsTheArbiter(t *testing.T) {
	m := newMachine(t)
	inherited, err := os.Create(filepath.Join(t.TempDir(), "inherited"))
	if err != nil {
		t.Fatal(err)
	}
	defer inherited.Close()
	starter := m.run("", "member 64")
	starter.ExtraFiles = []*os.File{inherited}
	first := m.start("first", starter).expect("ready")
	report, program := m.status(), first.Process.Pid
	if !report.OnDemand || first.seat().Name != "first" {
		m.fatalf("it is no member of an arbiter on demand")
	}

	programs := descriptors(t, program)
	for target := range descriptors(t, report.PID) {
		if programs[target] {
			t.Errorf("the arbiter has the program's %s open", target)
		}
	}
	for file, marks := range map[string][]string{"environ": {"LD_PRELOAD", "LD_LIBRARY_PATH"}, "maps": {"libcuda", "libgpupolicy"}} {
		for _, mark := range marks {
			if strings.Contains(procFile(t, report.PID, file), mark) {
				t.Errorf("the arbiter's %s has %s", file, mark)
			}
		}
	}
	if strings.Contains(procFile(t, report.PID, "status"), "\nPPid:\t"+strconv.Itoa(program)+"\n") {
		t.Error("the arbiter is the program's child")
	}
	if session, err := unix.Getsid(report.PID); session != report.PID {
		t.Errorf("the arbiter is in session %d (%v), where a terminal's Ctrl-C may reach it", session, err)
	}

	second := m.member("second", 64)
	finish(first)
	second.do("work 1500") // longer than an arbiter lingers
	if m.status().PID != report.PID {
		m.fatalf("arbiter %d has left before its last member", report.PID)
	}
	finish(second)
	m.until("the arbiter has ended", func() bool {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", report.PID)) // a zombie has none
		return program == ""
	})
}

func aNewcomerMakesItsContextOnAFullCard(t *testing.T) {
	// The second is larger than a member's first guess, and the margin together.
	for _, context := range []int{600, 1400} {
		m := newMachine(t, "FAKE_CUDA_MEMORY=4GiB", fmt.Sprintf("FAKE_CUDA_CONTEXT=%dMiB", context))
		m.arbiter()
		holder := m.member("holder", 4096-context-576)
		holder.ask("busy")
		command(t, installed("bin/member"), "0").with(m.variables...).exits(1, "cuDevicePrimaryCtxRetain")
		newcomer := m.member("newcomer", 64)
		newcomer.do("pass")
		finish(holder, newcomer)
	}
}

func freeMemoryIgnoresANeighbour(t *testing.T) {
	m := newMachine(t)
	m.arbiter()
	asker, neighbour := m.member("asker", 128), m.member("neighbour", 16)
	free := func() (mebibytes int) {
		if _, err := fmt.Sscan(asker.ask("info"), &mebibytes); err != nil {
			t.Fatal(err)
		}
		return mebibytes
	}
	// Until the arbiter has seen both contexts, the answer may still change.
	m.until("both contexts count", func() bool { return m.status().Cards[0].Room <= (2048-512-64)*mib })
	before := free()
	neighbour.do(fmt.Sprint("alloc ", large))
	neighbour.ask("busy")
	m.until("the neighbour has the card", neighbour.hasCard)
	if after := free(); after < before || after < 2048-large {
		t.Errorf("free memory went from %d to %d MiB", before, after)
	}
	finish(asker, neighbour)
}

func aProgramCannotLiftItsGrant(t *testing.T) {
	m := newMachine(t)
	m.arbiter()
	keeper := m.start("keeper", m.run("--guarantee 896MiB", "member 896")).expect("ready")
	greedy := m.start("greedy", m.run("--set margin=0", "member 0")).expect("ready") // so that only its grant holds it back
	greedy.do("limit 100%")
	greedy.do(fmt.Sprint("alloc ", large))
	_, _ = greedy.endpoint().Resume(t.Context(), "") // it may fail, and must not bring more back
	greedy.do("pass 3")
	if stats, most := greedy.pool(), m.status().Cards[0].Room-large*mib; stats.Held > most || stats.Host == 0 {
		m.fatalf("it holds %d bytes with %d on the host, where the guarantee leaves %d", stats.Held, stats.Host, most)
	}
	if stats := keeper.pool(); stats.Evicted > 0 {
		m.fatalf("%d bytes of a guarantee have left the card", stats.Evicted)
	}
	finish(keeper, greedy)
}

func aRefusalNamesTheMembers(t *testing.T) {
	m := newMachine(t)
	m.arbiter("--set=max_host=256MiB")
	resident, newcomer := m.member("the-resident", large), m.member("newcomer", 0)
	newcomer.send("alloc 1536")
	newcomer.expect("refused 2")
	newcomer.do("alloc 128")
	finish(resident, newcomer)
	for _, text := range []string{"out of memory", "the-resident", strconv.Itoa(resident.Process.Pid)} {
		if !strings.Contains(newcomer.said.String(), text) {
			t.Errorf("the report lacks %q", text)
		}
	}
}

func aGuaranteeBeyondTheCardIsRefused(t *testing.T) {
	const refusal = "cannot be honoured"
	m := newMachine(t)
	m.run("--guarantee 100%", "member").exits(2, refusal)
	m.arbiter()
	first := m.start("first", m.run("--guarantee 768MiB", "member 64")).expect("ready")
	m.run("--guarantee 768MiB", "member").exits(2, refusal)
	m.run("--guarantee 768MiB", "member").with("FAKE_NVML_BROKEN=1").exits(1, refusal, "cuDevicePrimaryCtxRetain")
	finish(first)
	m.until("the first has left", func() bool { return len(m.seats()) == 0 })
	m.run("--guarantee 768MiB", "member").exits(0)
}

func aDriverWithoutHostPagesIsRefused(t *testing.T) {
	m := newMachine(t, "FAKE_CUDA_NO_HOST_PAGES=1")
	m.arbiter()
	m.run("", "member 64").exits(1, "leave out --share")
}

// stillWaits checks that members make no pass in the time that a bystander makes many.
func stillWaits(bystander *member, members ...*member) {
	bystander.t.Helper()
	bystander.do("pass 40")
	for _, p := range members {
		if len(p.answers) > 0 || !p.awaitsTurn() {
			p.machine.fatalf("%s has run", p.name)
		}
	}
}

func twoCardsRunOrWaitTogether(t *testing.T) {
	m := newMachine(t, "FAKE_CUDA_DEVICES=2")
	m.arbiter()
	holder, bystander := m.member("holder", large, "CUDA_VISIBLE_DEVICES=1"), m.member("bystander", 16)
	both := m.start("both", m.run("", fmt.Sprint("member ", large, " 2"))).expect("ready")
	m.favour(holder)
	both.send("pass")
	m.until("it waits on both cards", func() bool {
		waits := 0
		for _, seat := range m.seats() {
			if seat.Name == "both" && seat.State == "waiting" {
				waits++
			}
		}
		return waits == 2
	})
	stillWaits(bystander, both)
	finish(holder)
	finish(both.expect("ok"), bystander)
}

// ranks starts a job with a rank on each of two cards.
func ranks(m *machine) (crowded, alone *member) {
	m.t.Helper()
	rank := func(card string) *member {
		return m.member("rank"+card, large, "CUDA_VISIBLE_DEVICES="+card, "MASTER_ADDR=localhost", "MASTER_PORT=29500")
	}
	return rank("0"), rank("1")
}

func ranksRunOrWaitTogether(t *testing.T) {
	m := newMachine(t, "FAKE_CUDA_DEVICES=2")
	m.arbiter()
	holder, bystander := m.member("holder", large), m.member("bystander", 16, "CUDA_VISIBLE_DEVICES=1")
	crowded, alone := ranks(m)
	crowded.do("pass")
	m.favour(holder)
	crowded.queue()
	alone.queue()
	stillWaits(bystander, crowded, alone)
	finish(holder)
	finish(crowded.expect("ok"), alone.expect("ok"), bystander)
}

// anInterruptEnds checks a command's wait for its turn, and that the member can then finish a pass out of turn.
func anInterruptEnds(command, answer string) func(*testing.T) {
	return func(t *testing.T) {
		m := newMachine(t)
		m.arbiter()
		holder, waiter := m.member("holder", large), m.member("waiter", large)
		m.favour(holder)
		waiter.send(command)
		m.until("it waits for its turn", waiter.awaitsTurn)
		m.until("the interrupt has got through", func() bool { // one that comes just before the wait is missed
			waiter.signal(syscall.SIGINT)
			return len(waiter.answers) > 0
		})
		if waiter.expect(answer); command != "pass" {
			waiter.send("pass")
			waiter.expect("interrupted")
		}
		finish(holder)
	}
}
