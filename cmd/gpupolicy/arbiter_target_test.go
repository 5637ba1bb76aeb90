package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
	"github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

// serveArbiter returns once members can join. The arbiter ends with the test.
func (o operator) serveArbiter(args ...string) *exec.Cmd {
	o.Helper()
	process := o.command(nil, append([]string{"arbiter"}, args...)...)
	stderr, err := process.StderrPipe()
	if err := errors.Join(err, process.Start()); err != nil {
		o.Fatal(err)
	}
	o.Cleanup(func() { _ = process.Wait() }) // the test's context has killed it
	if line, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.HasPrefix(line, "Arbitrating in") {
		o.Fatalf("the arbiter says %q", line)
	}
	return process
}

// startMember returns one that holds some memory.
func (o operator) startMember(name string, mebibytes uint64, env ...string) *runningJob {
	o.Helper()
	j := o.start(append([]string{jobVariable + "=gated", "GPUPOLICY_SHARE=1", "GPUPOLICY_NAME=" + name}, env...)...)
	j.hold(mebibytes, "", "ok")
	return j
}

// decode fills value from the JSON that a command prints.
func (o operator) decode(value any, args ...string) {
	o.Helper()
	stdout, _ := o.run(0, args...)
	if err := json.Unmarshal([]byte(stdout), value); err != nil {
		o.Fatalf("%v:\n%s", err, stdout)
	}
}

func TestStatusOfTheArbiter(t *testing.T) {
	o := newOperator(t)
	pid := o.serveArbiter("--set", "turn=7s").Process.Pid
	o.wantOutput([]string{"status", "arbiter"},
		fmt.Sprintf(`^arbiter, process %d: %s$`, pid, regexp.QuoteMeta(o.share)), `policy fairshare, `, `set.turn +7s +argument$`, "No member uses a card")

	j := o.startMember("chat\x1b[2J", 32, "GPUPOLICY_PRIORITY=2", "GPUPOLICY_GUARANTEE=64MiB")
	o.wantOutput([]string{"status", "arbiter"}, `^card GPU-`, `^  chat�\[2J: `, `process `+j.pid+`, user \d+, priority 2, guarantee 64.0 MiB$`)
	var report sharing.Report
	o.decode(&report, "status", "arbiter", "--json")
	if member := report.Cards[0].Members[0]; report.PID != pid || fmt.Sprint(member.PID) != j.pid || member.Granted < 32*units.MiB {
		t.Errorf("%+v", report)
	}
}

func TestSwapOfTheArbiter(t *testing.T) {
	o := newOperator(t)
	o.serveArbiter()
	file, _ := o.moduleFile("fairshare")
	o.wantOutput([]string{"swap", "arbiter", file, "--set", "turn=9s"}, `^arbiter, process \d+: now under fairshare$`)
	o.wantOutput([]string{"status", "arbiter"}, `swaps 1$`, `set.turn +9s +gpupolicy swap$`)

	forPool := filepath.Join(t.TempDir(), "pool.wasm")
	if err := os.WriteFile(forPool, wasmtest.Policy(wasmtest.Hook("grow", wasmtest.Unreachable)).Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	for order, cause := range map[string]string{
		"swap arbiter spill":                   "spill has no arbitrate hook, so it is for a pool",
		"swap arbiter " + forPool:              "so it is for a pool",
		"swap arbiter fairshar":                `did you mean "fairshare"`,
		"swap arbiter fairshare --set trun=1s": `"trun"`,
		"swap arbiter":                         "and then a POLICY",
	} {
		_, stderr := o.run(exitBadInput, strings.Fields(order)...)
		o.wantLines(stderr, regexp.QuoteMeta(cause))
	}
	var report sharing.Report
	if o.decode(&report, "swap", "arbiter", "fairshare", "--json"); report.Swaps != 2 {
		t.Errorf("%+v", report)
	}
}
