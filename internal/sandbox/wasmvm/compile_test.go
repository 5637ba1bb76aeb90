package wasmvm

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
	"github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

// cacheable is a module that is large enough to be cached, whose export "answer" returns n.
func cacheable(n int32) []byte {
	return wasmtest.Module{Pages: 1, Funcs: []wasmtest.Func{
		{Type: wasmtest.TypeUnary, Code: wasmtest.Const(-1)},
		{Name: "answer", Type: wasmtest.TypeUnary, Code: wasmtest.Const(n)},
	}}.WithData(0, make([]byte, smallestCached)).Bytes()
}

func hashOf(file []byte) string { return fmt.Sprintf("%x", sha256.Sum256(file)) }

// answer compiles file as the module of that hash, and runs it.
func answer(t *testing.T, file []byte, hash, cacheDir string) uint32 {
	t.Helper()
	module, err := wasmguard.Parse(file)
	if err != nil {
		t.Fatal(err)
	}
	program, err := Compile(module, hash, cacheDir, hclog.NewNullLogger())
	if err != nil {
		t.Fatal(err)
	}
	machine, err := program.Start(NewLog(hclog.NewNullLogger()))
	if err != nil {
		t.Fatal(err)
	}
	defer machine.Close()
	result, err := machine.Call(machine.Function("answer"), 0, 0)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func fill(t *testing.T, cacheDir string) {
	t.Helper()
	if got := answer(t, cacheable(1), hashOf(cacheable(1)), cacheDir); got != 1 {
		t.Fatalf("got %d, want 1", got)
	}
}

// cacheServes compiles another module under the hash that fill used: only the cache can answer 1.
func cacheServes(t *testing.T, cacheDir string) bool {
	t.Helper()
	got := answer(t, cacheable(2), hashOf(cacheable(1)), cacheDir)
	if got != 1 && got != 2 {
		t.Fatalf("corrupt code ran, and answered %d", got)
	}
	return got == 1
}

func filesUnder(t *testing.T, dir string) (files []string) {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return err
	})
	must(t, err)
	return files
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCacheIsUsedAndPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	fill(t, dir)
	for use := range 2 {
		if !cacheServes(t, dir) {
			t.Errorf("the cache did not serve at use %d", use)
		}
	}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
	must(t, os.Chmod(filepath.Join(dir, "compiled"), 0o777))
	if cacheServes(t, dir) {
		t.Error("a cache that anyone can write served")
	}
}

func TestDamagedCacheIsRebuilt(t *testing.T) {
	rewrite := func(change func([]byte) []byte) func(string) error {
		return func(path string) error {
			content, err := os.ReadFile(path)
			must(t, err)
			return os.WriteFile(path, change(content), 0o600)
		}
	}
	damages := map[string]func(string) error{
		"missing":   os.Remove,
		"empty":     rewrite(func([]byte) []byte { return nil }),
		"truncated": rewrite(func(b []byte) []byte { return b[:len(b)/2] }),
		"extended":  rewrite(func(b []byte) []byte { return append(b, 0) }),
		"a folder":  func(path string) error { must(t, os.Remove(path)); return os.Mkdir(path, 0o700) },
		"a pipe":    func(path string) error { must(t, os.Remove(path)); return syscall.Mkfifo(path, 0o600) },
		"a sibling": func(path string) error { return os.WriteFile(path+"2", nil, 0o600) },
	}
	// In wazero's file these are the count and the offsets of the functions, which it does not check.
	for at := 12; at < 36; at += 2 {
		damages[fmt.Sprint("byte ", at)] = rewrite(func(b []byte) []byte { b[at] ^= 0x70; return b })
	}
	for name, damage := range damages {
		for file := range 3 { // the metered module, the seal and the machine code
			dir := t.TempDir()
			fill(t, dir)
			path := filesUnder(t, dir)[file]
			must(t, damage(path))
			if cacheServes(t, dir) {
				t.Errorf("%s, %s: the cache served", filepath.Base(path), name)
			}
			if answer(t, cacheable(3), hashOf(cacheable(1)), dir) != 2 {
				t.Errorf("%s, %s: the entry was not rebuilt", filepath.Base(path), name)
			}
		}
	}
}

func TestUnusableCacheCostsOnlyTime(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	readOnly := t.TempDir()
	must(t, os.Mkdir(filepath.Join(readOnly, "compiled"), 0o500))
	for _, dir := range []string{"", file, readOnly, "/proc/no-such-folder"} {
		fill(t, dir)
		fill(t, dir)
	}
}

// The limit on file size is for a whole process, so the test runs again in a child.
func TestFullDiskLeavesNothing(t *testing.T) {
	const variable = "WASMVM_TEST_FULL_CACHE"
	if dir := os.Getenv(variable); dir != "" {
		signal.Ignore(syscall.SIGXFSZ)
		must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: smallestCached, Max: smallestCached}))
		fill(t, dir)
		return
	}
	dir := t.TempDir()
	child := exec.Command(os.Args[0], "-test.run="+t.Name())
	child.Env = append(os.Environ(), variable+"="+dir)
	if output, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	_, err := os.Stat(filepath.Join(dir, "compiled"))
	must(t, err)
	if files := filesUnder(t, dir); len(files) > 0 {
		t.Errorf("left behind: %v", files)
	}
}

func TestRacingCompilersLeaveOneEntry(t *testing.T) {
	dir := t.TempDir()
	var compilers sync.WaitGroup
	for range 8 {
		compilers.Go(func() { t.Run("compiler", func(t *testing.T) { fill(t, dir) }) })
	}
	compilers.Wait()
	if files := filesUnder(t, dir); len(files) != 3 || !cacheServes(t, dir) {
		t.Errorf("want one entry that serves, got %v", files)
	}
}
