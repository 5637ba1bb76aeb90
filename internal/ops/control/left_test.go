package control

import (
	"bufio"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/ops/socket"
)

func TestPauseAndResumeCarryTheirTag(t *testing.T) {
	pool := &fakePool{}
	e, status := bound(t, pool, nil), must[Status](t)
	status(e.Pause(t.Context(), "kv"))
	status(e.Resume(t.Context(), ""))
	if got := pool.String(); got != `pause "kv"; resume ""` {
		t.Error(got)
	}
}

func TestAMoveInPartFailsWithEachDevicesRest(t *testing.T) {
	pool := &fakePool{moved: errors.Join(&alloc.LeftError{Left: 3, Why: "it is anchored"}, &alloc.ResumeError{Device: 1, Left: 4})}
	status, err := bound(t, pool, nil).Pause(t.Context(), "")
	if err == nil || errors.Is(err, invalid.Err) || !strings.Contains(err.Error(), "gpu 0: 3 B stays on the card: it is anchored\ngpu 1: 4 B stays on the host") {
		t.Errorf("got %v", err)
	}
	if status.Devices[0].Left.Bytes != 3 || status.Devices[1].Left.Bytes != 4 {
		t.Errorf("got %+v", status.Devices)
	}
}

func TestWhatIsLeftHidesNoOtherFailure(t *testing.T) {
	pool := &fakePool{moved: errors.Join(&alloc.LeftError{Left: 3}, invalid.Errorf("no such tag"))}
	_, err := bound(t, pool, nil).Pause(t.Context(), "kv")
	wantBadInput(t, err, "no such tag")
}

func TestALimitStandsThoughItIsNotMet(t *testing.T) {
	for failure, want := range map[error]Left{
		&alloc.LeftError{Device: 1, Left: 2, Why: "no gate"}: {2, "card", "no gate"},
		errors.New("the driver failed"):                      {3, "card", "the driver failed"},
	} {
		e, status := bound(t, &fakePool{moved: failure}, nil), must[Status](t)
		for _, got := range []Status{status(e.SetLimit(t.Context(), engine.Limit{})), status(e.Swap(t.Context(), "spill", nil, nil))} {
			if left := got.Devices[1].Left; got.Devices[0].Left != nil || left == nil || *left != want {
				t.Errorf("after %v: %+v", failure, got.Devices)
			}
		}
	}
}

func TestAnOlderReleaseIsNamed(t *testing.T) {
	e := Endpoint{path: filepath.Join(t.TempDir(), "old"), owner: os.Geteuid()}
	listener := must[net.Listener](t)(net.Listen("unix", e.path))
	defer listener.Close()
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_ = errors.Join( // the client reports a failure
			socket.Write(conn, reply{Version: 1}),
			socket.Read(bufio.NewReader(conn), maxRequestBytes, &request{}),
			socket.Write(conn, reply{Version: 1, BadInput: true, Error: `unknown operation "pause": this process may run an older gpupolicy`}))
	}()
	_, err := e.Pause(t.Context(), "")
	wantBadInput(t, err, "it runs an older gpupolicy, which has no `pause`")
}

func TestTheStateOfAProcess(t *testing.T) {
	for want, devices := range map[string][]engine.Stats{
		"running":   {{State: "idle"}, {}},
		"paused":    {{State: "waiting"}, {Paused: true}},
		"waiting":   {{State: "running"}, {State: "waiting"}},
		"idle":      {{State: "offloaded"}, {State: "idle"}},
		"offloaded": {{State: "offloaded"}},
	} {
		var status Status
		for _, stats := range devices {
			status.Devices = append(status.Devices, Device{Stats: stats})
		}
		if status.sumUpState(); status.State != want {
			t.Errorf("%+v is %s, want %s", devices, status.State, want)
		}
	}
}
