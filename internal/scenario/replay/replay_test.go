package replay

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

var (
	library                   Library
	lazyinit, fraction, spill = trace.Choice{Name: "lazyinit"}, trace.Choice{Name: "fraction"}, trace.Choice{Name: "spill"}
)

func TestMain(m *testing.M) {
	code := m.Run()
	library.Close()
	os.Exit(code)
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func open(t testing.TB, path string) *trace.Trace {
	t.Helper()
	opened := must(trace.Open(path, trace.Options{}))(t)
	t.Cleanup(opened.Close)
	return opened
}

// scenario reads steps that semicolons separate.
func scenario(t testing.TB, steps string) *trace.Trace {
	t.Helper()
	read := must(trace.Read("s", strings.NewReader(strings.ReplaceAll(steps, ";", "\n")), trace.Options{}))(t)
	t.Cleanup(read.Close)
	return read
}

func run(t testing.TB, tr *trace.Trace, choice trace.Choice, options Options) *Result {
	t.Helper()
	return must(library.run(t.Context(), tr, choice, options))(t)
}

func limit(bytes uint64) *engine.Limit { return &engine.Limit{Bytes: bytes} }

func skipLongReplay(t *testing.T) {
	if testing.Short() {
		t.Skip("a long replay runs on one goroutine, so the race detector would only slow it down")
	}
}

func TestScenarios(t *testing.T) {
	paths := must(filepath.Glob("../../../testdata/scenarios/*/*.scenario"))(t)
	if len(paths) == 0 {
		t.Fatal("no scenarios")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			if filepath.Base(filepath.Dir(path)) == "share" {
				skipLongReplay(t)
			}
			if result := must(library.Test(t.Context(), open(t, path), trace.Choice{}))(t); result.Failures != nil {
				t.Error(strings.Join(result.Failures, "\n"))
			}
		})
	}
}

func TestWhatFailsAScenario(t *testing.T) {
	for steps, want := range map[string]string{
		"alloc a 1; expect live >= 2":                       "s:2: expect live >= 2, but it is 1 B",
		"alloc a 1; expect held <= 1MiB":                    "but it is 2.0 MiB",
		"alloc a 1; expect context == 0":                    "but it is 526.0 MiB",
		"alloc a 1; expect host == 1":                       "but it is 0 B",
		"alloc a 5 client=x; expect live == 5 client=y":     "expect live == 5 client=y, but it is 0 B",
		"alloc a 5 client=x; expect live == 5 tag=x":        "but it is 0 B",
		"alloc a 1MiB; expect a on host":                    "1.0 MiB of it is on the device and 0 B on the host",
		"alloc a 1MiB; pause; expect a on device":           "0 B of it is on the device",
		"alloc a 1 fails; expect live == 7":                 "s:1: the request was served, but must be refused",
		"limit 4MiB; alloc a 1GiB; expect live == 7":        "s:2: the request was refused, but must be served: gpu 0",
		"device 8GiB; alloc a 6GiB; outside 2GiB":           "s:3: others want 2.00 GiB of the card, but this process leaves them 1.49 GiB",
		"alloc a 1; work 2s; sleep 1s; expect worked >= 2s": "but it is 1s",
		"alloc a 2MiB; pause; expect evicted == 0":          "but it is 2.0 MiB",
		"limit 64MiB; charge 1GiB":                          "must be served",
		"alloc a 1; policy spill; expect held == 5; trim":   "s:3",
	} {
		result := must(library.Test(t.Context(), scenario(t, steps), trace.Choice{}))(t)
		if len(result.Failures) != 1 || !strings.Contains(result.Failures[0], want) {
			t.Errorf("%s: got %q, want one failure with %q", steps, result.Failures, want)
		}
	}
}

// faulty is a policy whose ticks or whose growth always fault.
type faulty struct {
	engine.Policy
	wire.Instance
	hook string
}

func (f faulty) Start() (_ wire.Instance, err error) {
	f.Instance, err = f.Policy.Start()
	return f, err
}

func (f faulty) Tick(*wire.Pool, *wire.Adjustment) (bool, error) { return false, f.faultIn("tick") }

func (f faulty) Grow(*wire.Pool, *wire.Request, *wire.Growth) (bool, error) {
	return false, f.faultIn("grow")
}

func (f faulty) faultIn(hook string) error {
	if hook == f.hook {
		return errors.New("a trap")
	}
	return nil
}

func TestAFaultFailsATestButNotAReplay(t *testing.T) {
	tr := scenario(t, "alloc a 1GiB; sleep 1500ms; expect live == 1GiB")
	for _, hook := range []string{"grow", "tick"} {
		policy := faulty{Policy: must(library.Load(lazyinit))(t), hook: hook}
		if r := must(Run(t.Context(), tr, Options{Policy: policy}))(t); r.PolicyFaults != 1 || r.Allocations != 1 {
			t.Errorf("a replay with a fault in %s: %+v", hook, r)
		}
		if r := must(Run(t.Context(), tr, Options{Policy: policy, Test: true}))(t); len(r.Failures) != 1 || !strings.Contains(r.Failures[0], "a trap") {
			t.Errorf("a test with a fault in %s: %q", hook, r.Failures)
		}
	}
}

func TestOverrideKeepsTheSettingsThatItsPolicyHas(t *testing.T) {
	const steps = "policy spill idle=1h order=oldest; alloc a 1GiB; free a; sleep 10m; expect held == 1GiB"
	for _, c := range []struct {
		override trace.Choice
		failures int
	}{{lazyinit, 0}, {lazyinit.With(map[string]string{"idle": "1s"}), 1}} {
		result := must(library.Test(t.Context(), scenario(t, steps), c.override))(t)
		if result.Policy != "lazyinit" || len(result.Failures) != c.failures {
			t.Errorf("%v: ran %s, with failures %q", c.override, result.Policy, result.Failures)
		}
	}
}

func TestRefusalsAreCountedAndTheReplayGoesOn(t *testing.T) {
	result := run(t, scenario(t, `limit 64MiB; alloc big 1GiB evictable; touch big; use big stream=1; free big
		alloc again 1GiB; alloc again 16MiB; alloc x 1GiB count=3 fails; alloc y 1MiB fails; alloc y 1MiB
		refused 32MiB; refused 1GiB; alloc absurd 18446744073709551615; expect live == 0`), lazyinit, Options{})
	got := []uint64{result.Allocations, result.Failed, result.ExpectedFailures, result.Retried, result.RetriedServed, result.PeakLive}
	if want := []uint64{4, 5, 1, 2, 1, 49 * units.MiB}; !slices.Equal(got, want) {
		t.Errorf("served, failed, expected, retried, retried and served, peak: %v, want %v", got, want)
	}
	if !strings.HasPrefix(result.FirstRefusal, "s:2: ") || result.Failures != nil {
		t.Errorf("first refusal %q, failures %q", result.FirstRefusal, result.Failures)
	}
}

func TestOptionsBeatTheScenario(t *testing.T) {
	tr := scenario(t, "device 2GiB; limit 64MiB; policy lazyinit; alloc a 3GiB; policy fraction")
	result := run(t, tr, lazyinit, Options{Capacity: 8 * units.GiB, Limit: &engine.Limit{}})
	if result.Refused() > 0 || result.PeakHeld != 3*units.GiB {
		t.Errorf("%+v", result)
	}
	result = run(t, tr, lazyinit, Options{Capacity: 8 * units.GiB, Limit: &engine.Limit{}, Swap: library.Swaps(tr)})
	if result.PeakHeld != 6*units.GiB {
		t.Errorf("after the swap the pool held %s", units.Size(result.PeakHeld))
	}
}

func TestOthersGetWhatIsLeft(t *testing.T) {
	result := run(t, scenario(t, "device 8GiB; alloc a 6GiB; outside 4GiB; outside 5GiB; alloc b 1GiB"), lazyinit, Options{})
	if len(result.Warnings) != 1 || result.Refused() != 1 {
		t.Errorf("warnings %q, %d refused", result.Warnings, result.Refused())
	}
}

func TestBadInputThatOnlyAReplayFinds(t *testing.T) {
	for steps, want := range map[string]string{
		"alloc a 1; alloc a 2":                            "s:2: the name is in use since line 1",
		"alloc a 1 evictable; unpin a":                    "s:2: the block is not pinned",
		"alloc a 1 tag=x; pause tag=x discard; work 1s a": "s:3: the block of line 1 is discarded",
		"alloc a 1 tag=x; pause tag=x discard; export a":  "resume tag=x first",
		"device 1000TiB; alloc a 1":                       "passes the limit of 2.00 TiB",
		"device 256MiB; alloc a 1":                        "no room for a context",
		"policy lazyinit; policy lazy":                    `s:2: unknown policy "lazy"`,
		"trim; policy lazyinit idel=1s":                   "s:2: policy lazyinit: ",
	} {
		if _, err := library.Test(t.Context(), scenario(t, steps), trace.Choice{}); !errors.Is(err, invalid.Err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want bad input with %q", steps, err, want)
		}
	}
}

// careless is a device that tells the engine what it wants to hear.
type careless struct {
	engine.Device
	from engine.Driver
}

func (c careless) Open(ordinal int) (engine.Device, error) {
	device, err := c.from.Open(ordinal)
	return careless{Device: device}, err
}

func (careless) StreamWait(engine.Stream, engine.Event) error  { return nil }
func (careless) EventDone(engine.Event) (bool, error)          { return true, nil }
func (careless) WaitEvent(context.Context, engine.Event) error { return nil }
func (careless) Synchronize() error                            { return nil }

type carelessCard struct{ *simCard }

func (c carelessCard) driver() engine.Driver { return careless{from: c.machine} }

// The replayer must give the simulator enough to catch each kind of missing wait.
func TestMissingWaitsAreReported(t *testing.T) {
	for steps, want := range map[string]string{
		"limit 64MiB; alloc a 64MiB stream=1; free a; alloc b 64MiB stream=2":          "s:4: ",
		"limit 64MiB; alloc a 64MiB; use a stream=1; free a; alloc b 64MiB":            "s:5: ",
		"alloc a 64MiB; free a busy=1s; trim":                                          "s:3: ",
		"alloc a 64MiB; pause":                                                         "s:2: ",
		"limit 64MiB; alloc a 64MiB evictable; pin a; unpin a stream=1; alloc b 64MiB": "s:5: ",
	} {
		tr, result := scenario(t, steps), &Result{}
		run(t, tr, spill, Options{})
		options := Options{Policy: must(library.Load(spill))(t)}
		_, err := runOn(t.Context(), carelessCard{must(openSim(tr, options, result))(t)}, tr, options, result)
		if err == nil || !strings.HasPrefix(err.Error(), want+"the engine did what would be unsafe") {
			t.Errorf("%s: got %v", steps, err)
		}
	}
}

func TestCapturedWorkDoesNotRun(t *testing.T) {
	tr := scenario(t, "capture begin; alloc a 1MiB graph=1; use a stream=3; free a; capture end; alloc b 1MiB graph=1")
	if result := run(t, tr, lazyinit, Options{}); result.Allocations != 2 {
		t.Errorf("%+v", result)
	}
}

func TestReplayIsDeterministic(t *testing.T) {
	tr := recorded(t, "prefetch_streams")
	var results [2]*Result
	var decisions [2][]engine.Decision
	for i := range results {
		results[i] = run(t, tr, spill, Options{Limit: limit(2 * units.GiB), Exclusive: true,
			Explain: func(_ string, d engine.Decision) { decisions[i] = append(decisions[i], d) }})
	}
	if !reflect.DeepEqual(results[0], results[1]) || !slices.Equal(decisions[0], decisions[1]) || len(decisions[0]) == 0 {
		t.Errorf("%d and %d decisions, and:\n%+v\n%+v", len(decisions[0]), len(decisions[1]), results[0], results[1])
	}
}

func TestContextEndsAReplay(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := library.run(ctx, recorded(t, "gpt2_fixed"), lazyinit, Options{Progress: func(done, total int64) {
		if done > total/2 {
			cancel()
		}
	}})
	if cancel(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestScenariosAtTheEdges(t *testing.T) {
	for name, steps := range map[string]string{
		"no room for the context": "device 8GiB;outside 7.9GiB;alloc a 1 fails;expect context == 0;outside 0;alloc a 1GiB",
		"an empty block":          "alloc a 0 evictable;touch a;use a stream=2;expect a on device;free a;expect live == 0",
	} {
		if result := run(t, scenario(t, steps), lazyinit, Options{Test: true}); result.Failures != nil || result.Allocations != 1 {
			t.Errorf("%s: %d served, failures %q", name, result.Allocations, result.Failures)
		}
	}
}
