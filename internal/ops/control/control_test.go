package control

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/ops/socket"
)

// A fakePool is a pool that only notes what it is told.
type fakePool struct {
	mu     sync.Mutex
	orders []string
	module []byte
	tags   int
	moved  error // what each move returns
}

func (l *fakePool) note(format string, args ...any) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.orders = append(l.orders, fmt.Sprintf(format, args...))
	return nil
}

func (l *fakePool) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.orders, "; ")
}

func (l *fakePool) handlers() Handlers {
	return Handlers{
		Status: func() Status {
			tags := map[string]engine.Usage{}
			for i := range l.tags {
				tags[fmt.Sprint(i)] = engine.Usage{Live: uint64(i)}
			}
			return Status{Policy: Policy{Name: "noted"}, Devices: []Device{
				{Stats: engine.Stats{Tags: tags}},
				{Stats: engine.Stats{Device: 1, Limit: 10, Held: 12, Charged: 1}},
			}}
		},
		Swap: func(_ context.Context, policy string, module []byte, set map[string]string) error {
			if policy == "bad" {
				return invalid.Input(errors.New("no\x1b[2J"))
			}
			if policy == "faulty" {
				return &engine.PolicyError{Policy: policy, Hook: "reserve", Err: errors.New("trap")}
			}
			return l.note("swap %s %v %v", policy, bytes.Equal(module, l.module), set)
		},
		Trim:      func(context.Context) error { return l.note("trim") },
		SetLimit:  func(limit engine.Limit) error { return l.note("limit %v", limit) },
		MeetLimit: func(context.Context) error { return l.moved },
		Pause:     func(_ context.Context, tag string) error { return errors.Join(l.note("pause %q", tag), l.moved) },
		Resume:    func(_ context.Context, tag string) error { return errors.Join(l.note("resume %q", tag), l.moved) },
	}
}

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// bound is a server in a new folder, which adjust may change before it starts.
func bound(t *testing.T, pool *fakePool, adjust func(*Server)) Endpoint {
	t.Helper()
	s := &Server{handlers: pool.handlers(), log: hclog.NewNullLogger(), patience: time.Minute}
	if err := s.bind(filepath.Join(t.TempDir(), "sockets")); err != nil {
		t.Fatal(err)
	}
	if adjust != nil {
		adjust(s)
	}
	s.start()
	t.Cleanup(s.Close)
	return s.self
}

func wantBadInput(t *testing.T, err error, cause string) {
	t.Helper()
	if !errors.Is(err, invalid.Err) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want bad input with %q", err, cause)
	}
}

func TestSwapToAPolicyThatFaultsIsBadInput(t *testing.T) {
	_, err := bound(t, &fakePool{}, nil).Swap(t.Context(), "faulty", nil, nil)
	wantBadInput(t, err, "faulted in reserve")
}

func TestOrdersArrive(t *testing.T) {
	pool := &fakePool{module: bytes.Repeat([]byte("\n\x00module"), 300_000)}
	e, ctx, status := bound(t, pool, nil), t.Context(), must[Status](t)
	status(e.Swap(ctx, "mine.wasm", pool.module, map[string]string{"idle": "1s"}))
	status(e.Trim(ctx))
	status(e.SetLimit(ctx, engine.Limit{Share: 0.25}))
	last := status(e.SetLimit(ctx, engine.Limit{}))
	if want := "swap mine.wasm true map[idle:1s]; trim; limit {0 0.25}; limit {0 0}"; pool.String() != want {
		t.Errorf("got %q, want %q", pool, want)
	}
	if last.PID != os.Getpid() || last.Policy.Name != "noted" || !strings.HasPrefix(last.Command, "control.test") {
		t.Errorf("status %+v", last)
	}
	_, err := e.Swap(ctx, "bad", nil, nil)
	wantBadInput(t, err, "no\uFFFD[2J")
	_, err = e.Swap(ctx, "huge", make([]byte, maxModuleBytes+1), nil)
	wantBadInput(t, err, "outside the limit")
}

func TestStatusKeepsTheLargestNames(t *testing.T) {
	device := must[Status](t)(bound(t, &fakePool{tags: MaxNames + 10}, nil).Status(t.Context())).Devices[0]
	if _, kept := device.Tags["10"]; !kept || len(device.Tags) != MaxNames || device.NamesOmitted != 10 {
		t.Errorf("%d tags, %d omitted", len(device.Tags), device.NamesOmitted)
	}
}

// replyTo sends raw bytes and nothing more.
func replyTo(t *testing.T, e Endpoint, raw string) error {
	t.Helper()
	conn := must[socket.Conn](t)(e.dial())
	defer conn.Close()
	in := bufio.NewReader(conn)
	must[reply](t)(await(conn, in, time.Minute, ""))
	_, _ = conn.Write([]byte(raw)) // the pool may hang up before the end
	_ = conn.CloseWrite()
	_, err := await(conn, in, time.Minute, "")
	return err
}

func TestBadMessagesChangeNothing(t *testing.T) {
	pool := &fakePool{}
	e := bound(t, pool, nil)
	for raw, cause := range map[string]string{
		"\x00\xff garbage\n":                                "not gpupolicy's",
		"[1]\n":                                             "not gpupolicy's",
		`{"op":"trim"}`:                                     "ended before the message",
		strings.Repeat("x", 1<<20):                          "longer than the limit",
		`{"op":"explode"}` + "\n":                           "unknown operation",
		`{"op":"limit","limit":"8G"}` + "\n":                "ambiguous",
		`{"op":"swap","module_bytes":-1}` + "\n":            "outside the limit",
		`{"op":"swap","module_bytes":1099511627776}` + "\n": "outside the limit",
		`{"op":"swap","module_bytes":100}` + "\nshort":      "ended after 5 of 100 bytes",
	} {
		wantBadInput(t, replyTo(t, e, raw), cause)
	}
	must[Status](t)(e.Status(t.Context()))
	if pool.String() != "" {
		t.Errorf("the pool was told to %s", pool)
	}
}

func TestSilentClientsHoldUpNobody(t *testing.T) {
	var server *Server
	e := bound(t, &fakePool{}, func(s *Server) { server, s.patience = s, time.Hour })
	for range maxClients - 1 {
		conn := must[socket.Conn](t)(e.dial())
		defer conn.Close()
	}
	must[Status](t)(e.Trim(t.Context()))
	server.Close()
}

func TestSilentClientIsDropped(t *testing.T) {
	conn := must[socket.Conn](t)(bound(t, &fakePool{}, func(s *Server) { s.patience = time.Millisecond }).dial())
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(conn); err != nil {
		t.Errorf("the pool did not hang up: %v", err)
	}
}

func TestOnlyTheOwnerAndRootAreServed(t *testing.T) {
	if !mayControl(1000, 1000) || !mayControl(0, 1000) || mayControl(1001, 1000) || mayControl(1000, 0) {
		t.Error("mayControl admits the wrong users")
	}
	pool := &fakePool{}
	e := bound(t, pool, func(s *Server) { s.self.owner++ })
	if _, err := e.Trim(t.Context()); err == nil || !strings.Contains(err.Error(), "not by the folder's owner") {
		t.Errorf("a client trusted another user's socket: %v", err)
	}
	e.owner = os.Geteuid()
	if os.Geteuid() == 0 { // root is always served, so connect as somebody else
		becomeAnotherUser(t, e.path)
	}
	_, err := e.Trim(t.Context())
	wantBadInput(t, err, "this pool belongs to user")
	if pool.String() != "" {
		t.Errorf("the pool was told to %s", pool)
	}
}

// becomeAnotherUser opens the way to the test's socket, so that only the pool's own check is left.
func becomeAnotherUser(t *testing.T, socket string) {
	t.Helper()
	const nobody = 65534
	err := os.Chmod(socket, 0o666)
	for range 3 { // the socket's folder, and the two of t.TempDir
		socket = filepath.Dir(socket)
		err = errors.Join(err, os.Chmod(socket, 0o755))
	}
	if err := errors.Join(err, syscall.Seteuid(nobody)); err != nil {
		t.Skipf("cannot act as another user here: %v", err)
	}
	t.Cleanup(func() {
		if err := syscall.Seteuid(0); err != nil {
			t.Fatal(err)
		}
	})
}

func TestFolderMustBePrivate(t *testing.T) {
	base := t.TempDir()
	open, link := filepath.Join(base, "open"), filepath.Join(base, "link")
	if err := errors.Join(os.Mkdir(open, 0o700), os.Chmod(open, 0o777), os.Symlink(t.TempDir(), link)); err != nil {
		t.Fatal(err)
	}
	for folder, cause := range map[string]string{open: "other users can write", link: "not a folder"} {
		if _, err := Listen(folder, Handlers{}, hclog.NewNullLogger()); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("listening in %s: %v", folder, err)
		}
		_, err := List([]string{folder})
		wantBadInput(t, err, cause)
	}
	e := bound(t, &fakePool{}, nil)
	for path, mode := range map[string]os.FileMode{e.path: 0o600, filepath.Dir(e.path): 0o700} {
		if info := must[os.FileInfo](t)(os.Stat(path)); info.Mode().Perm() != mode {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestRootTrustsOnlyRightlyNamedFolders(t *testing.T) {
	prefix := filepath.Join(t.TempDir(), "gpupolicy-")
	mine := fmt.Sprint(prefix, os.Geteuid())
	if err := errors.Join(os.Mkdir(mine, 0o700), os.Mkdir(fmt.Sprint(prefix, os.Geteuid()+1), 0o700)); err != nil {
		t.Fatal(err)
	}
	if got := usersFolders(prefix); len(got) != 1 || got[0] != mine {
		t.Errorf("got %v, want only %s", got, mine)
	}
}

func TestSeveralPoolsUnderALongPath(t *testing.T) {
	folder := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	first := must[*Server](t)(Listen(folder, new(fakePool).handlers(), hclog.NewNullLogger()))
	second := must[*Server](t)(Listen(folder, new(fakePool).handlers(), hclog.NewNullLogger()))
	outcomes := must[[]Outcome](t)(Survey(t.Context(), []string{folder}))
	if len(outcomes) != 2 || outcomes[0].Status.Pool != 1 || outcomes[1].Status.Pool != 2 {
		t.Errorf("got %+v", outcomes)
	}
	first.Close()
	second.Close()
	if left := must[[]os.DirEntry](t)(os.ReadDir(folder)); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
}

func exitedPID(t *testing.T) int {
	t.Helper()
	cmd := exec.Command("true")
	if err := cmd.Run(); err != nil {
		t.Fatal(err)
	}
	return cmd.Process.Pid
}

// abandon leaves a socket as a killed process does.
func abandon(t *testing.T, folder string, pid int) string {
	t.Helper()
	path := filepath.Join(folder, socketName(pid, 1))
	listener := must[socket.Listener](t)(socket.Listen(path))
	listener.Close()
	return path
}

func TestStaleSocketsGo(t *testing.T) {
	folder, dead := t.TempDir(), exitedPID(t)
	exists := func(path string) bool { _, err := os.Lstat(path); return err == nil }
	list := func() {
		if live := must[[]Endpoint](t)(List([]string{folder})); len(live) != 0 {
			t.Errorf("listed %v", live)
		}
	}

	path := abandon(t, folder, dead)
	if list(); exists(path) {
		t.Error("a listing left a dead process's socket")
	}
	path = abandon(t, folder, dead)
	if must[*Server](t)(Listen(folder, Handlers{}, hclog.NewNullLogger())).Close(); exists(path) {
		t.Error("a new pool left a dead process's socket")
	}

	path = abandon(t, folder, os.Getpid())
	if list(); !exists(path) {
		t.Error("a live process lost its socket between bind and listen")
	}
	if err := os.Chtimes(path, time.Time{}, time.Now().Add(-2*bindGrace)); err != nil {
		t.Fatal(err)
	}
	if list(); exists(path) {
		t.Error("an old socket stayed because its pid is in use again")
	}
}

func TestWhyAProcessHasNoPool(t *testing.T) {
	folders := []string{filepath.Join(t.TempDir(), "absent")}
	_, err := Find(folders, exitedPID(t))
	wantBadInput(t, err, "there is no process")
	_, err = Find(folders, os.Getpid())
	wantBadInput(t, err, "has no control socket")
	if err := whyNone(os.Getpid(), os.Geteuid()+1); !strings.Contains(err.Error(), fmt.Sprint("belongs to user ", os.Geteuid())) {
		t.Errorf("to another user: %v", err)
	}
}

func TestSwitchWordIsNoFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, word := range []string{"off", "NONE", "1"} {
		t.Setenv(EnvFolder, word)
		if _, err := Listen(Folder(), Handlers{}, hclog.NewNullLogger()); !errors.Is(err, invalid.Err) {
			t.Errorf("listening in %q: %v", word, err)
		}
	}
	if made, err := os.ReadDir("."); err != nil || len(made) > 0 {
		t.Errorf("made %v, %v", made, err)
	}
	t.Setenv(EnvFolder, "./off")
	server, err := Listen(Folder(), Handlers{}, hclog.NewNullLogger())
	if err != nil {
		t.Fatal(err)
	}
	server.Close()
}
