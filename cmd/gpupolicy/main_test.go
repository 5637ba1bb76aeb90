package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"gpupolicy": main})
}

// scriptSetups lets a test file add to every script's environment.
var scriptSetups []func(*testscript.Env) error

// TestScripts runs testdata/script. Scripts find the checkout at $ROOT, and
// check an exit code with "exits CODE COMMAND...".
func TestScripts(t *testing.T) {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	// The user's own cache, which other packages' tests share, so that each policy is compiled once.
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = t.TempDir()
	}
	testscript.Run(t, testscript.Params{
		Dir:  "testdata/script",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
		Setup: func(env *testscript.Env) error {
			env.Setenv("ROOT", root)
			env.Setenv("XDG_CACHE_HOME", cache)
			env.Setenv("GPUPOLICY_SHARE_DIR", filepath.Join(env.WorkDir, "share"))
			env.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0")
			for _, setup := range scriptSetups {
				if err := setup(env); err != nil {
					return err
				}
			}
			return nil
		},
	})
}

func exits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits CODE COMMAND...")
	}
	want, err := strconv.Atoi(args[0])
	ts.Check(err)
	got := 0
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &exit) {
		got = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if got != want {
		ts.Fatalf("exit code %d, want %d", got, want)
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, cmd := range commands {
		if !strings.Contains(cmd.Example, "gpupolicy "+cmd.Name()) || cmd.Short == "" {
			t.Errorf("%s lacks a summary or an example of itself", cmd.Name())
		}
	}
}
