package capi_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestInterposer(t *testing.T) {
	says := map[string][]string{
		"errors_are_the_drivers":             {"gpupolicy: gpu 0: out of memory", "no live block starts there"},
		"other_contexts_meet_the_limit":      {"other than the primary one"},
		"reset_frees_what_the_context_owned": {"keeps the context"},
		"forked_children":                    {"forked after the parent", "peak live 3.0 MiB", "peak live 1.0 MiB"},
		"only_a_context":                     {"gpu 0: the pool held nothing, but interposed made a CUDA context"},
	}
	eachCase(t, "interposed", func(t *testing.T, name string) {
		p := launch(t, "--limit 256MiB --summary", "interposed", name)
		p.exits(0, says[name]...)
		if left, _ := os.ReadDir(p.sockets); len(left) > 0 {
			t.Errorf("sockets are left: %v", left)
		}
	})
}

func TestLookup(t *testing.T) {
	eachCase(t, "lookup", func(t *testing.T, name string) {
		p := launch(t, "", "lookup", name)
		if name == "an_earlier_preload_is_kept" {
			p.with("LD_PRELOAD=" + installed("lib/liblayer3.so"))
		}
		if said := p.exits(0).stderr; said != "" {
			t.Errorf("standard error has %q", said)
		}
	})
}

func write(t *testing.T, path, text string, mode os.FileMode) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCommandsBehaveTheSame(t *testing.T) {
	site := t.TempDir()
	write(t, filepath.Join(site, "sitecustomize.py"), "print('my own sitecustomize')\n", 0o600)
	for name, args := range map[string][]string{
		"streams":   {"sh", "-c", `cat; printf '[%s]' "$@"; echo oops >&2; exit 7`, "sh", "", "a b", "--policy", "--"},
		"signal":    {"sh", "-c", "kill -TERM $$"},
		"pipe":      {"sh", "-c", "yes | head -n 1"},
		"no Go":     {"sh", "-c", "grep -c -e gpupolicy-core -e libcuda /proc/$$/maps; ls /proc/$$/task | wc -l; ls /proc/$$/fd"},
		"limits":    {"sh", "-c", "ulimit -n; grep -e SigBlk -e SigIgn /proc/self/status"},
		"go":        {"go", "version"},
		"python":    {"python3", "-c", "import ctypes, sitecustomize, sys; print(sys.path, sitecustomize, ctypes.CDLL(None).abs(-3), input())"},
		"no device": {"interposed", "only_a_context"},
	} {
		t.Run(name, func(t *testing.T) {
			run := func(p *process) outcome {
				p.Stdin = strings.NewReader("input\n")
				return p.with("PYTHONPATH="+site, "CUDA_VISIBLE_DEVICES=").run()
			}
			want := run(command(t, "env", args...))
			if got := run(launch(t, "", args...)); got != want {
				t.Errorf("under run: %q\nwithout: %q", got, want)
			}
		})
	}
}

func TestIgnoredSignalsStayIgnored(t *testing.T) {
	script := `trap '' HUP QUIT PIPE; gpupolicy run sh -c 'kill -HUP $$; kill -QUIT $$; kill -PIPE $$; echo alive'`
	command(t, "sh", "-c", script).exits(0, "alive")
}

func TestTheCommandInheritsWhatGoWouldChange(t *testing.T) {
	const parent = `import os, signal, sys
signal.signal(signal.SIGRTMAX, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD, signal.SIGPROF])
os.close(0)
os.execvp(sys.argv[1], sys.argv[1:])`
	for _, show := range []string{"grep -e SigBlk -e SigIgn /proc/self/status", "ls /proc/self/fd"} {
		run := func(line string) string {
			return command(t, "python3", append([]string{"-c", parent}, strings.Fields(line)...)...).exits(0).stdout
		}
		if got, want := run("gpupolicy run -- "+show), run(show); got != want {
			t.Errorf("under run: %q\nwithout: %q", got, want)
		}
	}
}

func TestBadInputStopsTheCommand(t *testing.T) {
	for _, c := range []struct{ flags, variable, says string }{
		{"--policy spil", "A=", "spill"},
		{"--policy missing.wasm", "A=", "missing.wasm"},
		{"--set idel=1s", "A=", "idle"},
		{"--limit 8G", "A=", "8GiB"},
		{"--record /no/such/folder/file", "A=", "/no/such/folder"},
		{"", "GPUPOLICY_LIMIT=90", "GPUPOLICY_LIMIT"},
		{"", "XLA_CLIENT_MEM_FRACTION=4", "XLA_CLIENT_MEM_FRACTION=4 is more than the card: to use host memory too, choose --policy spill"},
		{"--set idle=1s", "XLA_CLIENT_MEM_FRACTION=.5", "XLA_CLIENT_MEM_FRACTION chose the policy"},
	} {
		if got := launch(t, c.flags, "echo", "started").with(c.variable).exits(2, c.says); got.stdout != "" {
			t.Errorf("%+v: the command ran", c)
		}
	}
	launch(t, "").exits(2, "no command")
}

func TestStartingTheCommand(t *testing.T) {
	folder := t.TempDir()
	launch(t, "", "no-such-command").exits(127, "no-such-command: command not found")
	launch(t, "", "./no-such-file").exits(127, "not found")
	launch(t, "", write(t, filepath.Join(folder, "plain"), "", 0o600)).exits(126, "permission denied")
	launch(t, "", write(t, filepath.Join(folder, "bare"), "echo got $1", 0o700), "this").exits(0, "got this")
	command(t, installed("bin/gpupolicy"), "run", "--summary", "sh", "-c", "echo $0", "--limit").exits(0, "--limit\n", "the pool held nothing")
}

func TestXLAFractionIsHeldOnce(t *testing.T) {
	launch(t, "--summary", "lookup", "by_handle").with("FAKE_CUDA_MEMORY=1GiB", "XLA_PYTHON_CLIENT_MEM_FRACTION=.25").
		exits(0, `under "fraction"`, "peak held 256.0 MiB")
}

func TestEachProcessRecords(t *testing.T) {
	p := launch(t, "--policy mine.wasm --record job.scenario", "sh", "-c", "cd / && interposed forked_children")
	if err := os.Symlink(installed("spill.wasm"), filepath.Join(p.Dir, "mine.wasm")); err != nil {
		t.Fatal(err)
	}
	p.exits(0)
	files, _ := filepath.Glob(filepath.Join(p.Dir, "job*"))
	var replays string
	for _, file := range files {
		got := command(t, installed("bin/gpupolicy"), "replay", "--json", file).exits(0)
		replays += strings.ReplaceAll(got.stdout, " ", "")
		if got.stderr != "" {
			t.Errorf("%s was not ended: %s", file, got.stderr)
		}
	}
	if len(files) != 2 || !strings.Contains(replays, `"peak_live_bytes":3145728`) || !strings.Contains(replays, `"peak_live_bytes":1048576`) {
		t.Errorf("%v replay as %s", files, replays)
	}
}

func TestFindingTheLibraries(t *testing.T) {
	moved := filepath.Join(t.TempDir(), "with space")
	copyOut := func(folder string) { command(t, "cp", "-r", installed(folder), moved).exits(0) }
	command(t, "mkdir", moved).exits(0)
	copyOut("bin")
	run := func(path string) *process { return command(t, path, "run", "lookup", "by_handle") }
	binary := filepath.Join(moved, "bin/gpupolicy")
	run(binary).exits(1, "make install", "GPUPOLICY_LIB_DIR")
	run(binary).with("GPUPOLICY_LIB_DIR=" + installed("lib")).exits(0)

	copyOut("lib")
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(binary, link); err != nil {
		t.Fatal(err)
	}
	run(link).exits(0)
}

func TestCuPyLeavesItsCache(t *testing.T) {
	standIn, err := filepath.Abs("testdata/standin")
	if err != nil {
		t.Fatal(err)
	}
	script := "import cupy; print(cupy.cuda.get_allocator()(8)); cupy.cuda.get_allocator()(1 << 40)"
	launch(t, "", "python3", "-B", "-c", script).with("PYTHONPATH="+standIn).exits(1, "async 8", "OutOfMemoryError")
}
