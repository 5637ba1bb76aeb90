//go:build !wasm

package sdk_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/ops/scaffold"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A testGuest is a module and the file of what it must answer.
type testGuest struct {
	name, expected string
	module         func() ([]byte, error)
	// toolchain is set when making the module takes more than Go.
	toolchain bool
}

func frozen(name string) func() ([]byte, error) {
	return func() ([]byte, error) { return os.ReadFile(filepath.Join("testdata", "frozen", name)) }
}

func built(language string) func() ([]byte, error) {
	return sync.OnceValues(func() ([]byte, error) {
		return scaffold.Build(context.Background(), filepath.Join("testdata", "probe", language), os.Stderr)
	})
}

func assembled() ([]byte, error) {
	return exec.Command("wat2wasm", "testdata/frozen/handwritten.wat", "--output=-").Output()
}

var (
	goProbe = testGuest{"go", "probe.json", built("go"), false}
	probes  = []testGuest{
		goProbe,
		{"rust", "probe.json", built("rust"), true},
		{"c", "probe.json", built("c"), true},
		{"frozen rust", "probe.json", frozen("probe-rust.wasm"), false},
		{"frozen c", "probe.json", frozen("probe-c.wasm"), false},
	}
	handwritten = []testGuest{
		{"wat", "handwritten.json", assembled, true},
		{"frozen wat", "handwritten.json", frozen("handwritten.wasm"), false},
	}
)

func (g testGuest) bytes(t testing.TB) []byte {
	t.Helper()
	if g.toolchain && os.Getenv("GPUPOLICY_TEST_TOOLCHAINS") != "1" {
		t.Skip("it needs Rust, clang or wabt: run make test-sdks")
	}
	if g.name == goProbe.name && testing.Short() {
		t.Skip("compiling a Go module is slow under the race detector")
	}
	module, err := g.module()
	if err != nil {
		t.Fatal(err)
	}
	return module
}

var cacheDir string

func TestMain(m *testing.M) {
	var err error
	if cacheDir, err = os.MkdirTemp("", "gpupolicy-sdk-test-"); err != nil {
		panic(err)
	}
	code := m.Run()
	_ = os.RemoveAll(cacheDir)
	os.Exit(code)
}

func (g testGuest) start(t testing.TB, options hostabi.Options) (*hostabi.Policy, wire.Instance) {
	t.Helper()
	options.CacheDir = cacheDir
	policy, err := hostabi.Load(g.bytes(t), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = policy.Close() })
	instance, err := policy.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = instance.Close() })
	return policy, instance
}

func each(t *testing.T, guests []testGuest, test func(*testing.T, testGuest)) {
	for _, g := range guests {
		t.Run(g.name, func(t *testing.T) { test(t, g) })
	}
}

func parsed[T any](t testing.TB, text []byte) *T {
	t.Helper()
	value := new(T)
	if err := json.Unmarshal(text, value); err != nil {
		t.Fatal(err)
	}
	return value
}

func fixture[T any](t testing.TB, name string) *T {
	t.Helper()
	text, err := frozen(name)()
	if err != nil {
		t.Fatal(err)
	}
	return parsed[T](t, text)
}
