package capi_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/ops/arbiter"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
)

// This file runs testdata/member.c as the members of an arbiter, on fake cards that they share.

const (
	mib = 1 << 20
	// large is the MiB of a member that fits on a card alone, and not beside another such.
	large = 896
	// hang is how long a wait lasts before it counts as one that would never end.
	hang = time.Minute
)

// A machine has cards of 2 GiB, and a folder for its arbiter.
type machine struct {
	t         *testing.T
	folder    string
	variables []string
}

func newMachine(t *testing.T, variables ...string) *machine {
	t.Helper()
	folder, err := os.MkdirTemp(prefix, "")
	if err != nil {
		t.Fatal(err)
	}
	return &machine{t, folder, append([]string{
		sharing.EnvFolder + "=" + folder, "FAKE_CUDA_SHARED=" + filepath.Join(folder, "cards"), "FAKE_CUDA_MEMORY=2GiB", "FAKE_CUDA_CONTEXT=32MiB",
	}, variables...)}
}

// A transcript is what a process has written to standard error so far.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *transcript) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(text)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// background starts a process that ends with the test.
func (p *process) background(name string) *transcript {
	p.t.Helper()
	said := new(transcript)
	p.Stderr = said
	if err := p.Start(); err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() {
		if p.kill(); p.t.Failed() {
			p.t.Logf("%s, pid %d, %v:\n%s", name, p.Process.Pid, p.ProcessState, said)
		}
	})
	return said
}

func (p *process) kill() {
	_ = p.Process.Kill() // it may have ended already
	_ = p.Wait()
}

func (p *process) signal(signal os.Signal) {
	p.t.Helper()
	if err := p.Process.Signal(signal); err != nil {
		p.t.Fatal(err)
	}
}

// arbiter starts one with short turns, which takes the place of any that a member has started.
func (m *machine) arbiter(flags ...string) *process {
	m.t.Helper()
	flags = append([]string{"arbiter", "--set=turn=200ms", "--set=idle=200ms", "--set=max_host=4GiB"}, flags...)
	p := command(m.t, installed("bin/gpupolicy"), flags...).with(m.variables...)
	p.background("an arbiter")
	m.until("the arbiter answers", func() bool { return m.status().PID == p.Process.Pid })
	return p
}

// status is zero while no arbiter answers.
func (m *machine) status() sharing.Report {
	report, _ := sharing.Status(m.t.Context(), m.folder)
	return report
}

// seats has one entry for each member on each of its cards.
func (m *machine) seats() (all []arbiter.MemberStatus) {
	for _, card := range m.status().Cards {
		all = append(all, card.Members...)
	}
	return all
}

func (m *machine) swap(policy string, module []byte, set map[string]string) {
	m.t.Helper()
	if _, err := sharing.Swap(m.t.Context(), m.folder, policy, module, set); err != nil {
		m.t.Fatal(err)
	}
}

// favour gives the card to the member that joined first, for good: a new policy serves them in that order.
func (m *machine) favour(first *member) {
	m.t.Helper()
	m.swap("fairshare", nil, map[string]string{"turn": "1h", "idle": "1h", "max_host": "4GiB"})
	first.ask("busy")
	m.until(first.name+" has the card", first.hasCard)
}

func (m *machine) until(what string, holds func() bool) {
	m.t.Helper()
	for end := time.Now().Add(hang); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			m.fatalf("it never came true that %s", what)
		}
	}
}

func (m *machine) fatalf(format string, args ...any) {
	m.t.Helper()
	status, _ := json.Marshal(m.status())
	m.t.Fatalf("%s\nthe arbiter: %s", fmt.Sprintf(format, args...), status)
}

// A member is a running testdata/member.c, which checks its own contents.
type member struct {
	*process
	machine *machine
	name    string
	said    *transcript
	input   io.WriteCloser
	answers chan string // closed when it ends
}

// run is `gpupolicy run --share FLAGS -- COMMAND`, not started yet.
func (m *machine) run(flags, command string) *process {
	m.t.Helper()
	return launch(m.t, "--share "+flags, strings.Fields(command)...).with(m.variables...)
}

// member returns once one has allocated and filled size MiB.
func (m *machine) member(name string, size int, variables ...string) *member {
	m.t.Helper()
	return m.start(name, m.run("", fmt.Sprint("member ", size)).with(variables...)).expect("ready")
}

// start does not wait for the member to be ready.
func (m *machine) start(name string, p *process) *member {
	m.t.Helper()
	input, err := p.with("GPUPOLICY_NAME=" + name).StdinPipe()
	if err != nil {
		m.t.Fatal(err)
	}
	output, err := p.StdoutPipe()
	if err != nil {
		m.t.Fatal(err)
	}
	answers := make(chan string, 16) // more than a test leaves unread
	said := p.background(name)
	go func() {
		defer close(answers)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			answers <- lines.Text()
		}
	}()
	return &member{p, m, name, said, input, answers}
}

func (p *member) send(command string) {
	p.t.Helper()
	if _, err := fmt.Fprintln(p.input, command); err != nil {
		p.machine.fatalf("%s takes no %q: %v", p.name, command, err)
	}
}

// answer is empty if the member has ended.
func (p *member) answer() string {
	p.t.Helper()
	select {
	case line := <-p.answers:
		return line
	case <-time.After(hang):
		p.machine.fatalf("%s does not answer: %+v", p.name, p.pool())
		return ""
	}
}

func (p *member) expect(word string) *member {
	p.t.Helper()
	if got := p.answer(); !strings.HasPrefix(got, word) {
		p.machine.fatalf("%s answers %q, not %q", p.name, got, word)
	}
	return p
}

func (p *member) ask(command string) string {
	p.t.Helper()
	p.send(command)
	answer := p.answer()
	if answer == "" {
		p.machine.fatalf("%s has ended during %q", p.name, command)
	}
	return answer
}

func (p *member) do(command string) {
	p.t.Helper()
	p.send(command)
	p.expect("ok")
}

// finish has the members make a last pass, and exit well.
func finish(members ...*member) {
	for _, p := range members {
		p.input.Close()
	}
	for _, p := range members {
		p.t.Helper()
		for p.answer() != "" {
			continue
		}
		if err := p.Wait(); err != nil {
			p.machine.fatalf("%s: %v", p.name, err)
		}
	}
}

func (p *member) endpoint() control.Endpoint {
	p.t.Helper()
	found, err := control.Find([]string{p.sockets}, p.Process.Pid)
	if err != nil {
		p.machine.fatalf("%s: %v", p.name, err)
	}
	return found[0]
}

// pool is the member's own word on its first card.
func (p *member) pool() engine.Stats {
	p.t.Helper()
	status, err := p.endpoint().Status(p.t.Context())
	if err != nil || len(status.Devices) == 0 {
		p.machine.fatalf("%s has no pool: %v", p.name, err)
	}
	return status.Devices[0].Stats
}

// seat is the arbiter's word on one of the member's cards, or zero.
func (p *member) seat() arbiter.MemberStatus {
	for _, seat := range p.machine.seats() {
		if seat.PID == p.Process.Pid {
			return seat
		}
	}
	return arbiter.MemberStatus{}
}

func (p *member) hasCard() bool {
	seat := p.seat()
	return seat.State == "running" && seat.Host == 0
}

func (p *member) awaitsTurn() bool { return strings.HasPrefix(p.seat().Why, "waits for its turn") }

// queue gives the member a pass to make, and returns once that waits at its gate.
func (p *member) queue() {
	p.t.Helper()
	p.send("pass")
	p.machine.until(p.name+" waits for its turn", p.awaitsTurn)
}
