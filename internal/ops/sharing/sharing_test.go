package sharing

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/ops/arbiter"
	"github.com/gpupolicy/gpupolicy/internal/ops/socket"
	"github.com/gpupolicy/gpupolicy/policies"
)

// served runs an arbiter until the test ends, and gives what Serve returned on the channel.
func served(t *testing.T, options Options) (folder string, ended <-chan error) {
	t.Helper()
	if options.Folder == "" {
		options.Folder = filepath.Join(t.TempDir(), "share")
	}
	listening, result := make(chan struct{}), make(chan error, 1)
	options.Logger, options.Listening = hclog.NewNullLogger(), func() { close(listening) }
	go func() {
		result <- Serve(t.Context(), options)
		close(result)
	}()
	t.Cleanup(func() { <-result })
	select {
	case <-listening:
	case err := <-result:
		t.Fatal(err)
	}
	return options.Folder, result
}

func joined(t *testing.T, folder, name string) *session {
	t.Helper()
	s, _, err := open(t.Context(), folder, request{Op: opJoin, Wish: Wish{Name: name}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.conn.Close() })
	return s
}

// ask sends a demand, and returns the order that answers it.
func (s *session) ask(t *testing.T, number uint64) alloc.Order {
	t.Helper()
	d := alloc.Demand{Card: "card", Total: 24 * units.GiB, Asked: number, Need: units.GiB, Data: units.GiB}
	err := errors.Join(s.conn.SetDeadline(time.Now().Add(time.Minute)), socket.Write(s.conn, update{Demand: &d}))
	for err == nil {
		var u update
		if err = socket.Read(s.in, maxUpdateBytes, &u); u.Order != nil && u.Order.Answers == number {
			return *u.Order
		}
	}
	t.Fatal(err)
	return alloc.Order{}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, invalid.Err) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want bad input with %q", err, text)
	}
}

func TestAMemberThatSendsNonsenseIsDroppedAndOthersGoOn(t *testing.T) {
	folder, _ := served(t, Options{})
	good := joined(t, folder, "good")
	for name, text := range map[string]string{
		"not JSON":       "hello\n",
		"a wrong type":   `{"demand":{"held":-1}}` + "\n",
		"no such device": `{"device":4096,"demand":{"card":"card","total":1}}` + "\n",
		"wild amounts":   `{"demand":{"card":"card","total":1,"need":18446744073709551615}}` + "\n",
		"with no end":    strings.Repeat(" ", 4*maxUpdateBytes),
	} {
		bad := joined(t, folder, name)
		bad.ask(t, 1)
		_, _ = io.WriteString(bad.conn, text)
		if _, err := io.Copy(io.Discard, bad.in); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("%s: it is still connected", name)
		}
	}
	good.ask(t, 1)
	for report := (Report{}); len(report.Cards) == 0 || len(report.Cards[0].Members) > 1; {
		var err error
		if report, err = Status(t.Context(), folder); err != nil {
			t.Fatal(err)
		}
		if member := report.Cards[0].Members[0]; len(report.Cards[0].Members) == 1 && (member.PID != os.Getpid() || member.Name != "good") {
			t.Errorf("the one that is left is %+v", member)
		}
	}
}

func TestAMemberThatNeverReadsHoldsUpNobody(t *testing.T) {
	folder, _ := served(t, Options{})
	deaf, good := joined(t, folder, "deaf"), joined(t, folder, "good")
	// Each round sends the deaf one an order, and its socket holds a few hundred.
	for number := range uint64(2000) {
		if err := socket.Write(deaf.conn, update{Demand: &alloc.Demand{Card: "card", Total: 24 * units.GiB, Asked: number}}); err != nil {
			t.Fatal(err)
		}
		good.ask(t, number)
	}
}

func TestAnotherReleaseIsToldWhichToUse(t *testing.T) {
	folder, _ := served(t, Options{})
	self, _ := os.Executable()
	conn, err := dial(folder)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	s := &session{conn, bufio.NewReader(conn)}
	_, err = s.await(time.Minute)
	if err = errors.Join(err, socket.Write(conn, request{Version: version + 1, Op: opJoin})); err != nil {
		t.Fatal(err)
	}
	_, err = s.await(time.Minute)
	wantError(t, err, "use its release, "+self)

	newer := t.TempDir()
	listener, err := socket.Listen(filepath.Join(newer, socketFile))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = socket.Write(conn, reply{Version: version + 1, Command: "/opt/new/gpupolicy"})
			conn.Close()
		}
	}()
	wantError(t, Check(t.Context(), newer, Wish{}, nil), "use its release, /opt/new/gpupolicy")
}

func TestTheSocketIsClosedUnlessTheOperatorOpensIt(t *testing.T) {
	group := os.Getegid()
	for _, c := range []struct {
		group          *int
		folder, socket os.FileMode
	}{{nil, 0o700, 0o600}, {&group, 0o750, 0o660}} {
		folder, _ := served(t, Options{Group: c.group})
		for path, want := range map[string]os.FileMode{folder: c.folder, filepath.Join(folder, socketFile): c.socket} {
			if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
				t.Errorf("%s: got %v, %v; want mode %v", path, info.Mode(), err, want)
			}
		}
	}
	open := t.TempDir()
	if err := os.Chmod(open, 0o777); err != nil {
		t.Fatal(err)
	}
	wantError(t, Serve(t.Context(), Options{Folder: open}), "other users can write")
	wantError(t, Check(t.Context(), open, Wish{}, nil), "other users can write")
	wantError(t, Check(t.Context(), FolderNamed("off"), Wish{}, nil), "is not a path")
}

func TestAnotherUserMayJoinOnlyAnOpenArbiterAndNeverChangeIt(t *testing.T) {
	stranger := &peer{Ucred: unix.Ucred{Uid: uint32(os.Geteuid()) + 1}}
	_, err := new(server).greet(stranger)
	wantError(t, err, "belongs to user")
	opened := &server{Options: Options{Group: new(int), OnDemand: true}}
	if err := opened.perform(stranger, request{Op: opJoin}); err != nil {
		t.Error(err)
	}
	for _, op := range []string{opSwap, opRetire} {
		wantError(t, opened.perform(stranger, request{Op: op}), "only the arbiter's own user")
	}
}

func TestTheOperatorsArbiterReplacesOneOnDemandButNoOther(t *testing.T) {
	folder, ended := served(t, Options{OnDemand: true})
	joined(t, folder, "member")
	if err := Serve(t.Context(), Options{Folder: folder, OnDemand: true}); err != nil {
		t.Errorf("a second one on demand: %v", err)
	}
	served(t, Options{Folder: folder, Caps: arbiter.Caps{Priority: new(int64)}})
	if err := <-ended; err != nil {
		t.Error(err)
	}
	wantError(t, Check(t.Context(), folder, Wish{Priority: 1}, nil), "priority 1 is above 0")
	wantError(t, Serve(t.Context(), Options{Folder: folder, Logger: hclog.NewNullLogger()}), "is the arbiter of")
}

func TestASwapThatFailsLeavesThePolicyInCharge(t *testing.T) {
	folder, _ := served(t, Options{})
	forPools, err := policies.Read("spill")
	if err != nil {
		t.Fatal(err)
	}
	_, err = Swap(t.Context(), folder, "mine.wasm", forPools, nil)
	wantError(t, err, "has no arbitrate hook")
	_, err = Swap(t.Context(), folder, "mine.wasm", nil, nil)
	wantError(t, err, "send a .wasm file")
	_, err = Swap(t.Context(), folder, "fairshare", nil, map[string]string{"tunr": "1s"})
	wantError(t, err, `did you mean "turn"`)
	report, err := Swap(t.Context(), folder, "fairshare", nil, map[string]string{"max_host": "3GiB"})
	if err != nil || report.Swaps != 1 || report.Fallback {
		t.Fatalf("got %+v, %v", report, err)
	}
	if host := joined(t, folder, "member").ask(t, 1).HostGoal; host == 0 || host > 3*units.GiB {
		t.Errorf("a member may pin %d bytes", host)
	}
}

func TestADeathIsSeenWithoutTheSocket(t *testing.T) {
	if _, err := unix.PidfdOpen(os.Getpid(), unix.PIDFD_NONBLOCK); err != nil {
		t.Skip("this kernel cannot watch a process:", err)
	}
	child := exec.Command("sleep", "600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	died := make(chan bool)
	go func() { died <- awaitDeath(t.Context(), child.Process.Pid) }()
	givenUp, giveUp := context.WithCancel(t.Context())
	if giveUp(); awaitDeath(givenUp, child.Process.Pid) {
		t.Error("a living process counts as dead")
	}
	_ = child.Process.Signal(syscall.SIGKILL)
	if !<-died {
		t.Error("its death is missed")
	}
	_ = child.Wait()
}

func TestAMemberGivesUpAnArbiterThatDoesNotAnswer(t *testing.T) {
	path := filepath.Join(t.TempDir(), socketFile)
	silent, err := socket.Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	conn, err := socket.Dial(path)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	box, unanswered := newOutbox(), new(atomic.Int32)
	unanswered.Store(mostUnanswered)
	box.put(update{Demand: &alloc.Demand{Waiting: true}})
	if err := sendDemands(t.Context(), &session{conn: conn}, box, unanswered); err == nil || !strings.Contains(err.Error(), "may be stopped") {
		t.Errorf("got %v", err)
	}
}

func TestAMemberLeavesThoughAForkedChildHasItsSocket(t *testing.T) {
	folder, _ := served(t, Options{})
	s, link := joined(t, folder, "parent"), NewLink(folder, Wish{}, hclog.NewNullLogger())
	childs, err := s.conn.(interface{ File() (*os.File, error) }).File()
	if err != nil {
		t.Fatal(err)
	}
	defer childs.Close()
	s.ask(t, 1)
	if link.engine, err = alloc.New(alloc.Options{Driver: simgpu.New()}, alloc.Wiring{}); err != nil {
		t.Fatal(err)
	}
	_ = link.exchange(s, link.stop)
	for end := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		if report, err := Status(t.Context(), folder); err == nil && len(report.Cards) == 0 {
			return
		} else if time.Now().After(end) {
			t.Fatalf("it is still a member: %+v, %v", report.Cards, err)
		}
	}
}

func TestRanksAreKnownByTheirRendezvous(t *testing.T) {
	job := func(parent int, pairs string) string {
		return jobOf(func(name string) string {
			for pair := range strings.FieldsSeq(pairs) {
				if value, found := strings.CutPrefix(pair, name+"="); found {
					return value
				}
			}
			return ""
		}, parent)
	}
	for _, alone := range []string{"", "MASTER_ADDR=node", "PMI_SIZE=1", "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1"} {
		if name := job(1, alone); name != "" {
			t.Errorf("%q makes it a rank of %q", alone, name)
		}
	}
	for _, format := range []string{
		"GPUPOLICY_JOB=%d", "MASTER_ADDR=node MASTER_PORT=%d", "PMIX_NAMESPACE=%d", "OMPI_MCA_ess_base_jobid=%d",
		"PMI_SIZE=2 UNUSED=%d", "SLURM_JOB_ID=1 SLURM_STEP_ID=%d SLURM_STEP_NUM_TASKS=2",
	} {
		if one, other := job(1, fmt.Sprintf(format, 1)), job(2, fmt.Sprintf(format, 2)); one == "" || one == other {
			t.Errorf("%s: two jobs are %q and %q", format, one, other)
		}
	}
}

func TestADefaultNameHoldsNoArgument(t *testing.T) {
	for line, want := range map[string]string{
		"python3 -u /srv/chat/server.py --key secret": "python3 server.py",
		"python -m ipykernel_launcher -f k.json":      "python ipykernel_launcher",
		"python -c key='secret.py'":                   "python",
		"llama-server --api-key secret.py":            "llama-server",
		"":                                            "",
	} {
		if got := shortName(line); got != want {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}
