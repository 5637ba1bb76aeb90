package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
	"github.com/gpupolicy/gpupolicy/policies"
)

const hostileTag = "kv \"cache\"#\x1b[2J\nend"

func (o operator) wantLines(text string, patterns ...string) {
	o.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			o.Errorf("no match for %q in:\n%s", pattern, text)
		}
	}
	if strings.Contains(text, "\x1b") {
		o.Errorf("an escape sequence is in:\n%q", text)
	}
}

func (o operator) wantOutput(args []string, patterns ...string) {
	o.Helper()
	stdout, _ := o.run(0, args...)
	o.wantLines(stdout, patterns...)
}

// moduleFile writes a shipped module as if it were the operator's own.
func (o operator) moduleFile(name string) (path string, module []byte) {
	o.Helper()
	module, err := policies.Read(name)
	path = filepath.Join(o.TempDir(), "mine.wasm")
	if err := errors.Join(err, os.WriteFile(path, module, 0o600)); err != nil {
		o.Fatal(err)
	}
	return path, module
}

func (o operator) replayedPeak(code int, recording string) (peakLive uint64, warnings string) {
	o.Helper()
	stdout, stderr := o.run(code, "replay", recording, "--json")
	var result struct {
		PeakLive uint64 `json:"peak_live_bytes"`
	}
	if err := json.Unmarshal([]byte(stdout), &result); err != nil {
		o.Fatal(err)
	}
	return result.PeakLive, stderr
}

func TestSwapsUnderLoadLoseNothing(t *testing.T) {
	o := newOperator(t)
	recording := filepath.Join(t.TempDir(), "job.scenario.gz")
	j := o.start("GPUPOLICY_RECORD=" + recording)
	j.hold(3, hostileTag, "ok")
	j.order("churn", "ok")

	_, module := o.moduleFile("spill")
	pool, swaps := j.endpoint(), 200
	if testing.Short() {
		swaps = 12
	}
	for n := range swaps {
		var err error
		switch n % 3 {
		case 0:
			_, err = pool.Swap(t.Context(), "fraction", nil, map[string]string{"size": "512MiB"})
		case 1:
			_, err = pool.Swap(t.Context(), "lazyinit", nil, map[string]string{"idle": "50ms"})
		case 2:
			_, err = pool.Swap(t.Context(), "mine.wasm", module, nil)
		}
		if err == nil && n%10 == 0 {
			_, err = pool.Trim(t.Context())
		}
		if err != nil {
			t.Fatalf("swap %d: %v", n, err)
		}
	}
	j.order("check", "ok")

	status := j.status()
	device := status.Devices[0]
	if status.Policy.Swaps != uint64(swaps) || device.PolicyFaults != 0 || device.Live != 3*units.MiB || device.Allocations < uint64(swaps) {
		t.Errorf("%+v, %+v", status.Policy, device.Stats)
	}
	t.Logf("%d allocations during %d swaps", device.Allocations, swaps)
	if err := j.finish(); err != nil {
		t.Fatal(err)
	}
	if peak, warnings := o.replayedPeak(0, recording); peak != device.PeakLive || warnings != "" {
		t.Errorf("the recording peaks at %d, the job at %d\n%s", peak, device.PeakLive, warnings)
	}
	if left, _ := os.ReadDir(o.folder); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestOperatorSteersJobs(t *testing.T) {
	o := newOperator(t)
	o.env = append(o.env, "FAKE_CUDA_OUTSIDE=256MiB", "FAKE_NVML_PID=1")
	o.wantOutput([]string{"ps"}, "No process has a pool")
	j, idle := o.start("GPUPOLICY_POLICY=fraction", "GPUPOLICY_SET=size=512MiB"), o.start()
	j.hold(32, hostileTag, "ok")

	o.wantOutput([]string{"ps"},
		`^card 0: .* 2.00 GiB$`, `^ *`+j.pid+` +0 +fraction +running +32.0 MiB +512.0 MiB +- +- +0 +gpupolicy$`,
		`^ *1 +- +- +- +- +256.0 MiB `, `^Nothing allocated yet:\n.*\n *`+idle.pid+` +lazyinit`)
	o.wantOutput([]string{"trim", j.pid}, "holds 512.0 MiB", "the floor of fraction")

	file, _ := o.moduleFile("lazyinit")
	o.wantOutput([]string{"swap", j.pid, file, "--set", "idle=1h"}, "^process "+j.pid+", gpu 0: now under lazyinit")
	o.wantOutput([]string{"trim", "--all"}, "trimmed; holds 32.0 MiB with 32.0 MiB live; 32.0 MiB of live data stays on the card: with no gate", "^process "+idle.pid+": done")

	j.hold(64, "", "ok")
	j.order("drop", "ok")
	j.order("check", "ok")
	o.wantOutput([]string{"limit", j.pid, "16MiB"}, "limit 16.0 MiB; holds 32.0 MiB with 32.0 MiB live; 16.0 MiB over the limit stays on the card")
	j.hold(64, hostileTag, "refused")
	j.order("check", "ok")
	o.wantOutput([]string{"status", j.pid},
		`policy +\S+mine.wasm +gpupolicy swap$`, `set.idle +1h +gpupolicy swap$`, `set.slack +1% +default$`, `limit +16MiB +gpupolicy limit$`,
		`control +true +argument$`, `client +job +32.0 MiB`, `tag +kv "cache"#�\[2J�end +32.0 MiB`, `oom_retry +saw: `,
		`last out-of-memory report\n.*cannot allocate 64.0 MiB`)

	stdout, _ := o.run(0, "limit", "--all", "50%", "--json")
	var listing struct{ Pools []poolState }
	if err := json.Unmarshal([]byte(stdout), &listing); err != nil || len(listing.Pools) != 2 {
		t.Errorf("%v:\n%s", err, stdout)
	}
	idle.hold(1025, "", "refused")
	j.hold(64, "", "ok")

	o.wantLines(o.scrape(),
		fmt.Sprintf(`^gpupolicy_live_bytes\{device="0",pid="%s",pool="1",uuid="GPU-[^"]+"\} 1.00663296e\+08$`, j.pid),
		fmt.Sprintf(`^gpupolicy_failed_allocations_total\{device="0",pid="%s",.*\} 1$`, idle.pid),
		`^gpupolicy_tag_live_bytes\{.*tag="kv \\"cache\\"#�\[2J�end",.*\} 3.3554432e\+07$`)
}

// scrape starts an exporter on a free loopback port, reads it once and stops it.
func (o operator) scrape() string {
	o.Helper()
	exporter := o.command(nil, "metrics", "--listen", "127.0.0.1:0")
	stderr, err := exporter.StderrPipe()
	if err := errors.Join(err, exporter.Start()); err != nil {
		o.Fatal(err)
	}
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	address := regexp.MustCompile(`http://127\.0\.0\.1:\d+/metrics`).FindString(line)
	response, err := new(http.Client).Get(address)
	if err != nil {
		o.Fatalf("%v\n%s", err, line)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err := errors.Join(err, exporter.Process.Signal(syscall.SIGTERM), exporter.Wait()); err != nil {
		o.Fatal(err)
	}
	return string(text)
}

func TestBadOrdersLeaveTheOldPolicy(t *testing.T) {
	o := newOperator(t)
	j := o.start()
	j.hold(1, "", "ok")
	garbage := filepath.Join(t.TempDir(), "garbage.wasm")
	if err := os.WriteFile(garbage, []byte("not a module"), 0o600); err != nil {
		t.Fatal(err)
	}
	for order, cause := range map[string]string{
		"swap PID " + garbage:             "garbage.wasm: the module is refused",
		"swap PID lazy":                   `did you mean "lazyinit"`,
		"swap PID lazyinit --set idel=1s": `"idle"`,
		"swap PID":                        "a PID or --all, and then a POLICY",
		"trim --all PID":                  "a PID or --all",
		"pause PID --tag=":                "--tag is empty",
		"resume":                          "a PID or --all",
		"limit PID 8G":                    "ambiguous",
		"status python":                   "not a process id",
		"status 999999999":                "there is no process 999999999",
		fmt.Sprint("trim ", os.Getpid()):  "has no control socket",
		"metrics --listen 9477":           "not HOST:PORT",
		"ps --watch --interval 1ms":       "under the least",
	} {
		_, stderr := o.run(exitBadInput, strings.Fields(strings.ReplaceAll(order, "PID", j.pid))...)
		o.wantLines(stderr, regexp.QuoteMeta(cause))
	}
	// The job checks for itself too, and reads no file of its own for a client.
	file, _ := o.moduleFile("lazyinit")
	for _, module := range [][]byte{nil, []byte("not a module")} {
		if _, err := j.endpoint().Swap(t.Context(), file, module, nil); !errors.Is(err, invalid.Err) {
			t.Errorf("module %q: %v", module, err)
		}
	}
	if policy := j.status().Policy; policy.Name != "lazyinit" || policy.Swaps != 0 {
		t.Errorf("now under %+v", policy)
	}
	j.hold(32, "", "ok")
	j.order("check", "ok")
}

func TestFaultsShowWhileWatching(t *testing.T) {
	o := newOperator(t)
	file := filepath.Join(t.TempDir(), "traps.wasm")
	if err := os.WriteFile(file, wasmtest.Policy(wasmtest.Hook("grow", wasmtest.Unreachable)).Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	j := o.start("GPUPOLICY_POLICY=" + file)
	watch := o.command(nil, "ps", "--watch", "--json", "--interval", "100ms")
	views, err := watch.StdoutPipe()
	if err := errors.Join(err, watch.Start()); err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(views)
	awaitView := func(wanted func([]control.Device) bool) {
		for range 100 {
			var machine psMachine
			if err := decoder.Decode(&machine); err != nil {
				t.Fatal(err)
			}
			if pool := machine.Pools[0]; pool.Status != nil && wanted(pool.Devices) {
				return
			}
		}
		t.Fatal("the view never changed")
	}
	awaitView(func(devices []control.Device) bool { return len(devices) == 0 })
	j.hold(32, "", "ok")
	awaitView(func(devices []control.Device) bool { return len(devices) == 1 && devices[0].PolicyFaults > 0 })
	if err := errors.Join(watch.Process.Signal(os.Interrupt), watch.Wait()); err != nil {
		t.Error(err)
	}
	o.wantOutput([]string{"status", j.pid}, `policy +\S+traps.wasm +GPUPOLICY_POLICY$`, `last fault\n.*grow.*unreachable`)
}

func TestKilledJobLeavesARecordingAndNoSocket(t *testing.T) {
	o := newOperator(t)
	// A pipe shows when the steps have left the process, with no polling.
	pipe, recording := filepath.Join(t.TempDir(), "pipe"), filepath.Join(t.TempDir(), "cut.scenario")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	reader, err := os.OpenFile(pipe, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	j := o.start("GPUPOLICY_RECORD=" + pipe)
	j.hold(5, "last", "ok")
	var text string
	for lines := bufio.NewScanner(reader); !strings.HasSuffix(text, "tag=last\n") && lines.Scan(); {
		text += lines.Text() + "\n"
	}
	if err := errors.Join(j.process.Process.Kill(), os.WriteFile(recording, []byte(text+"alloc b9 99999"), 0o600)); err != nil {
		t.Fatal(err)
	}
	_ = j.process.Wait()

	if peak, warnings := o.replayedPeak(0, recording); peak != 5*units.MiB || !strings.Contains(warnings, "cut") {
		t.Errorf("peak %d, with the warning %q", peak, warnings)
	}
	o.wantOutput([]string{"ps"}, "No process has a pool")
	if left, _ := os.ReadDir(o.folder); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestJobOutlivesAFullDisk(t *testing.T) {
	o := newOperator(t)
	j := o.start("GPUPOLICY_RECORD=/dev/full")
	j.hold(1, "", "ok")
	j.hold(32, "", "ok")
	j.order("check", "ok")
	o.wantOutput([]string{"status", j.pid}, `recording +stopped +.*no space left`)
	if j.finish() == nil {
		t.Error("Close did not report the cut recording")
	}
	o.wantLines(j.log.String(), "the recording is cut short; the program goes on.*no space left")
}
