package gpupolicy_test

import (
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy"
	"github.com/gpupolicy/gpupolicy/engine/sim"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/policies"
)

// TestMain keeps the developer's own settings out of the tests and the examples.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "GPUPOLICY_") {
			os.Unsetenv(name)
		}
	}
	os.Exit(m.Run())
}

func open(t testing.TB, options gpupolicy.Options) *gpupolicy.Pool {
	t.Helper()
	if options.Driver == nil {
		options.Driver = sim.New()
	}
	pool, err := gpupolicy.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := pool.Close(); err != nil {
			t.Error(err)
		}
	})
	return pool
}

func alloc(t testing.TB, pool *gpupolicy.Pool, size uint64) gpupolicy.Block {
	t.Helper()
	block, err := pool.Alloc(t.Context(), gpupolicy.Request{Size: size})
	if err != nil {
		t.Fatal(err)
	}
	return block
}

func TestArgumentsBeatTheEnvironment(t *testing.T) {
	t.Setenv("GPUPOLICY_POLICY", "fraction")
	t.Setenv("GPUPOLICY_SET", "size=1GiB")
	t.Setenv("GPUPOLICY_LIMIT", "4GiB")
	plain := open(t, gpupolicy.Options{})
	alloc(t, plain, 1)
	if s := plain.Stats()[0]; s.Policy != "fraction" || s.Ceiling != units.GiB || s.Limit != 4*units.GiB {
		t.Errorf("from the environment: %+v", s)
	}
	t.Setenv("GPUPOLICY_LOG", "loud")
	told := open(t, gpupolicy.Options{Policy: "lazyinit", Limit: gpupolicy.Limit{Bytes: 2 * units.GiB}, Logger: hclog.NewNullLogger()})
	alloc(t, told, 1)
	if s := told.Stats()[0]; s.Policy != "lazyinit" || s.Limit != 2*units.GiB {
		t.Errorf("from the arguments: %+v", s)
	}
}

func TestBadInput(t *testing.T) {
	for cause, options := range map[string]gpupolicy.Options{
		`did you mean "spill"`:  {Policy: "spil"},
		"no such file":          {Policy: "absent.wasm"},
		"the module is refused": {Module: []byte("text")},
		`"idle"`:                {Settings: map[string]string{"idel": "1s"}},
		"did you mean 90%":      {Limit: gpupolicy.Limit{Bytes: 90}},
		"from 0 to 1":           {Limit: gpupolicy.Limit{Share: 90}},
		"cannot record":         {Record: filepath.Join(t.TempDir(), "absent", "job.scenario")},
	} {
		if _, err := gpupolicy.Open(options); !errors.Is(err, gpupolicy.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want bad input with %q", err, cause)
		}
	}
	t.Setenv("GPUPOLICY_SET", "idle=soon")
	if _, err := gpupolicy.Open(gpupolicy.Options{}); err == nil || !strings.HasPrefix(err.Error(), "GPUPOLICY_SET: ") {
		t.Errorf("got %v, want the variable's name", err)
	}
}

func TestOpenLeavesNoTrace(t *testing.T) {
	folder, driver := t.TempDir(), simgpu.New()
	t.Setenv(control.EnvFolder, folder)
	open(t, gpupolicy.Options{Policy: "fraction", Driver: driver, Record: filepath.Join(folder, "job.scenario")})
	if files, _ := os.ReadDir(folder); len(files) != 0 || driver.GPU(0).InUse() != (simgpu.InUse{}) {
		t.Errorf("files %v, on the card %+v", files, driver.GPU(0).InUse())
	}
}

func TestFailedSwapKeepsThePolicy(t *testing.T) {
	pool := open(t, gpupolicy.Options{})
	alloc(t, pool, 1)
	for _, err := range []error{
		pool.Swap(t.Context(), "", nil), pool.SwapModule(t.Context(), nil, nil), pool.SwapModule(t.Context(), []byte{}, nil),
		pool.Swap(t.Context(), "fraction", map[string]string{"fraction": "90"}),
	} {
		if !errors.Is(err, gpupolicy.ErrInvalid) || pool.Stats()[0].Policy != "lazyinit" {
			t.Errorf("%v, and now under %s", err, pool.Stats()[0].Policy)
		}
	}
	module, err := policies.Read("fraction")
	if err := errors.Join(err, pool.SwapModule(t.Context(), module, map[string]string{"size": "64MiB"})); err != nil {
		t.Fatal(err)
	}
	if s := pool.Stats()[0]; s.Policy != "fraction" || s.Ceiling != 64*units.MiB {
		t.Errorf("after a swap to a module's bytes: %+v", s)
	}
}

func TestTwoPoolsShareNothing(t *testing.T) {
	folder := t.TempDir()
	t.Setenv(control.EnvFolder, folder)
	options := gpupolicy.Options{Driver: sim.New(), Control: true, Limit: gpupolicy.Limit{Bytes: units.GiB}}
	first, second := open(t, options), open(t, options)
	block := alloc(t, first, units.GiB)
	alloc(t, second, units.GiB)
	if second.Free(block, 0) == nil {
		t.Error("one pool freed the other's block")
	}
	if err := errors.Join(first.Close(), second.SetLimit(0, gpupolicy.Limit{Bytes: 2 * units.GiB})); err != nil {
		t.Fatal(err)
	}
	alloc(t, second, units.GiB)
	if err := first.Swap(t.Context(), "lazyinit", nil); err == nil {
		t.Error("a closed pool took a policy")
	}
	left, err := control.Survey(t.Context(), []string{folder})
	if err != nil || len(left) != 1 || left[0].Status.Pool != 2 || left[0].Status.Devices[0].Live != 2*units.GiB {
		t.Errorf("%v, %+v", err, left)
	}
}

func TestUnusableSocketFolderCostsOnlyAWarning(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv(control.EnvFolder, file)
	var log strings.Builder
	alloc(t, open(t, gpupolicy.Options{Control: true, Logger: hclog.New(&hclog.LoggerOptions{Output: &log})}), 1)
	if !strings.Contains(log.String(), "no control socket") {
		t.Errorf("the log: %q", log.String())
	}
}

// Every process with a pool pays for what this package imports.
func TestImportsStayLight(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, heavy := range []string{"prometheus", "net/http\n", "spf13", "gorgonia", "/internal/scenario/trace\n", "/internal/scenario/replay", "/internal/gpu/simgpu"} {
		if strings.Contains(string(imports), heavy) {
			t.Errorf("the root package imports %q", heavy)
		}
	}
}

func TestEveryBadArgumentIsInvalidAndChangesNothing(t *testing.T) {
	pool := open(t, gpupolicy.Options{})
	alloc := func(r gpupolicy.Request) error {
		r.Size = 1
		_, err := pool.Alloc(t.Context(), r)
		return err
	}
	plain, err := pool.Alloc(t.Context(), gpupolicy.Request{Size: 1})
	if err != nil {
		t.Fatal(err)
	}
	for what, err := range map[string]error{
		"a negative device":          alloc(gpupolicy.Request{Device: -2}),
		"a long tag":                 alloc(gpupolicy.Request{Tag: strings.Repeat("x", 200)}),
		"an evictable graph block":   alloc(gpupolicy.Request{Evictable: true, Graph: 1}),
		"a capture that never began": pool.EndCapture(0),
		"a pin of a plain block":     pool.Pin(t.Context(), plain),
		"a limit below a page":       pool.SetLimit(0, gpupolicy.Limit{Bytes: 1}),
	} {
		if !errors.Is(err, gpupolicy.ErrInvalid) {
			t.Errorf("%s: got %v", what, err)
		}
	}
	if totals := pool.Totals(0); totals.Live != 1 || totals.Limit != 0 {
		t.Errorf("the pool is now %+v", totals)
	}
}

func TestALimitGivenAsNumbersIsChecked(t *testing.T) {
	pool := open(t, gpupolicy.Options{})
	for limit, good := range map[gpupolicy.Limit]bool{
		{}: true, {Bytes: 2 << 20, Share: 1}: true, {Bytes: 90}: false, {Share: 90}: false, {Share: -1}: false, {Share: math.NaN()}: false,
	} {
		if err := pool.SetLimit(gpupolicy.AllDevices, limit); (err == nil) != good {
			t.Errorf("%+v: %v", limit, err)
		}
	}
}
