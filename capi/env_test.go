package capi_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// awkwardName has what a shell would split or expand.
const awkwardName = `it's "$HOME" 100%`

// onOwnArbiter gives each process the folders of one test, where an arbiter runs until the test ends.
func onOwnArbiter(t *testing.T) func(path string, args ...string) *process {
	t.Helper()
	dependOnSources(t)
	folder := t.TempDir()
	start := func(path string, args ...string) *process {
		return command(t, path, args...).with("GPUPOLICY_SHARE_DIR="+filepath.Join(folder, "share"), "GPUPOLICY_CONTROL_DIR="+filepath.Join(folder, "pools"))
	}
	startAndAwait(start(installed("bin/gpupolicy"), "arbiter"), "Arbitrating in")
	return start
}

// startAndAwait returns once the process has said something first. Its input stays open until the test ends.
func startAndAwait(p *process, greeting string) {
	p.t.Helper()
	_, inputErr := p.StdinPipe()
	output, outputErr := p.StdoutPipe()
	p.Stderr = p.Stdout
	if err := errors.Join(inputErr, outputErr, p.Start()); err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { _ = p.Wait() }) // the test's context has killed it
	if line, _ := bufio.NewReader(output).ReadString('\n'); !strings.HasPrefix(line, greeting) {
		p.t.Fatalf("%v says %q", p.Args, line)
	}
}

func TestEnvMakesAMember(t *testing.T) {
	gpupolicy, member := installed("bin/gpupolicy"), installed("bin/member")
	for _, format := range []string{"shell", "docker", "json"} {
		t.Run(format, func(t *testing.T) {
			start := onOwnArbiter(t)
			printed := start(gpupolicy, "env", "--share", "--name", awkwardName, "--format", format).exits(0).stdout
			program := start(member, "128").with("GPUPOLICY_SHARE_DIR=" + os.DevNull) // the output must name the folder
			switch format {
			case "shell":
				program.Path, program.Args = "/bin/sh", []string{"sh", "-c", printed + "exec member 128"}
			case "docker":
				program.with(strings.Split(strings.TrimSpace(printed), "\n")...)
			case "json":
				var variables map[string]string
				if err := json.Unmarshal([]byte(printed), &variables); err != nil {
					t.Fatal(err)
				}
				for name, value := range variables {
					program.with(name + "=" + value)
				}
			}
			startAndAwait(program, "ready")
			start(gpupolicy, "status", "arbiter").exits(0, awkwardName+": ")
			start(gpupolicy, "ps", "--json").exits(0, `"live_bytes": 134217728`, `"shared": true`, `"gated": true`)
		})
	}
}

func TestEnvIsWhatRunSets(t *testing.T) {
	start := onOwnArbiter(t)
	start("sh", "-ec", `
		export CUPY_GPU_MEMORY_LIMIT=50% PYTHONPATH=/mine
		gpupolicy run --share --set max_host=1GiB -- env | sort > run
		eval "$(gpupolicy env --share --set max_host=1GiB)"
		env | sort | diff run -`).exits(0)
}

func TestCommandsWorkAfterEval(t *testing.T) {
	start := onOwnArbiter(t)
	got := start("sh", "-ec", `
		first=$(gpupolicy env --share)
		eval "$first"
		test "$(gpupolicy env --share)" = "$first"
		gpupolicy doctor
		gpupolicy ps
		gpupolicy swap arbiter fairshare
		echo pass | gpupolicy run --name nested -- member 128`).exits(0, "members 0", "No process has a pool", "now under fairshare", "ok 1")
	if got.stderr != "" {
		t.Errorf("they warn:\n%s", got.stderr)
	}
}
