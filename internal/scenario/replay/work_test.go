package replay

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/scenario/record"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

var offloading = spill.With(map[string]string{"offload_after": "20s"})

func wantToPass(t *testing.T, steps string) {
	t.Helper()
	if result, err := library.Test(t.Context(), scenario(t, steps), trace.Choice{}); err != nil {
		t.Errorf("%s: %v", steps, err)
	} else if result.Failures != nil {
		t.Errorf("%s: %q", steps, result.Failures)
	}
}

func TestWork(t *testing.T) {
	for _, steps := range []string{
		"alloc a 1; work 3s; work 2s a; sleep 4s; expect worked == 4s; join; expect worked == 5s; join; expect worked == 5s",
		"alloc a 1; join; expect worked == 0s; expect waited == 0s",
		// With no gate, the program keeps the promises of pause and exclusive.
		"alloc a 1GiB; work 10s; pause; expect a on host; resume; join; expect worked == 10s; expect waited == 0s",
		"exclusive; policy spill; limit 1GiB; alloc a 1GiB; work 10s; alloc b 512MiB; expect evicted >= 512MiB; join",
		"gate; alloc a 64MiB; alloc b 64MiB; work 10s a b; sleep 1s; free a; trim; join; expect held == 64MiB",
		"gate; policy spill offload_after=5s; alloc a 1GiB; alloc b 1; sleep 1m; expect held == 0; free b busy=1s; expect a on device",
	} {
		wantToPass(t, steps)
	}
}

func TestAJoinIsOnTheTimeline(t *testing.T) {
	tr := scenario(t, "gate; alloc a 1GiB; sleep 1m; work 1m; join; free a")
	buckets := run(t, tr, offloading, Options{Timeline: true}).Timeline.ByTime.Buckets
	if asleep, awake := buckets[Buckets*2/5], buckets[Buckets*4/5]; asleep.Held != 0 || awake.Held != units.GiB {
		t.Errorf("held %d before the work and %d during it", asleep.Held, awake.Held)
	}
}

func TestAJoinBehindAGateThatStaysShutFails(t *testing.T) {
	tr, result := scenario(t, "gate; work 1s; join; expect worked == 1s"), &Result{}
	options := Options{Policy: must(library.Load(lazyinit))(t), Test: true}
	on := must(openSim(tr, options, result))(t)
	on.program().Gate().Shut(t.Context(), 0)
	must(runOn(t.Context(), on, tr, options, result))(t)
	if len(result.Failures) != 1 || !strings.HasPrefix(result.Failures[0], "s:3: the work would never be done") {
		t.Errorf("failures: %q", result.Failures)
	}
}

// hasty is a device whose marks say that all work has ended.
type hasty struct {
	engine.Device
	from engine.Driver
}

func (h hasty) Open(ordinal int) (engine.Device, error) {
	device, err := h.from.Open(ordinal)
	return hasty{Device: device}, err
}

func (hasty) MarkWork() (gpu.WorkMark, error) { return hastyMark{}, nil }

type hastyMark struct{}

func (hastyMark) Wait(context.Context, time.Duration) (bool, error) { return true, nil }
func (hastyMark) Close()                                            {}

type hastyCard struct{ *simCard }

func (c hastyCard) driver() engine.Driver { return hasty{from: c.machine} }

func TestAMoveUnderAKernelIsReported(t *testing.T) {
	tr, result := scenario(t, "gate; alloc a 1GiB; work 10m kernel=10m; join"), &Result{}
	options := Options{Policy: must(library.Load(offloading))(t)}
	_, err := runOn(t.Context(), hastyCard{must(openSim(tr, options, result))(t)}, tr, options, result)
	if err == nil || !strings.Contains(err.Error(), "while a kernel uses it") {
		t.Errorf("got %v", err)
	}
}

// offloads counts the stretches in which nothing is held, and gives the second at which each begins.
func offloads(line Series) (seconds []int) {
	for i := 1; i < len(line.Buckets); i++ {
		if line.Buckets[i].Held == 0 && line.Buckets[i-1].Held > 0 {
			seconds = append(seconds, int(time.Duration(line.Length/Buckets*int64(i)).Seconds()))
		}
	}
	return seconds
}

func TestARecordingReplaysToTheSameOffloads(t *testing.T) {
	tr := scenario(t, `gate; alloc weights 2GiB; alloc kv 1GiB tag=kv; work 50s; sleep 60s; work 30s kernel=30s; sleep 90s
		work 5ms; sleep 15s; work 5ms; sleep 15s; alloc more 1GiB; work 5ms; sleep 1m
		pause tag=kv discard; work 3s; sleep 10s; resume tag=kv; sleep 1m`)
	path, first := filepath.Join(t.TempDir(), "job.scenario"), &Result{}
	options := Options{Policy: must(library.Load(offloading))(t), Timeline: true}
	on := must(openSim(tr, options, first))(t)
	session := record.New(record.Options{Path: path, Clock: on.clock(), Logger: hclog.NewNullLogger()})
	options.record = session.Start
	must(runOn(t.Context(), on, tr, options, first))(t)
	if err := session.Close(); err != nil {
		t.Fatal(err)
	}

	comparison := must(library.Compare(t.Context(), open(t, path), []trace.Choice{offloading, lazyinit}, Options{Timeline: true}))(t)
	again := comparison.Results[0]
	was, is := offloads(first.Timeline.ByTime), offloads(again.Timeline.ByTime)
	// Work is recorded to the second, and a little late.
	near := func(a, b int) bool { return max(a-b, b-a) <= 3 }
	if len(was) != 3 || !slices.EqualFunc(was, is, near) || again.Evicted != first.Evicted {
		t.Errorf("the run left the card at %v s, with %d bytes in all, and its replay at %v s, with %d", was, first.Evicted, is, again.Evicted)
	}
	if other := comparison.Results[1]; other.Evicted != 0 || other.Failed != 0 {
		t.Errorf("under lazyinit: %+v", other)
	}
}

func TestAGatedTraceOnTheFakeDriver(t *testing.T) {
	fakecuda.Use(t)
	tr := scenario(t, `gate; alloc a 32MiB; alloc b 32MiB tag=kv; alloc c 1000; work 2s a; join; sleep 1m
		free c; pause tag=kv discard; resume tag=kv; sleep 1m`)
	if result := run(t, tr, offloading, verified(Options{})); result.Evicted < 64*units.MiB || result.Verified < result.Allocations {
		t.Errorf("%+v", result)
	}
}

// randomGatedSteps is a program that breaks no rule, so whatever the simulator reports is the engine's fault.
func randomGatedSteps(seed uint64) string {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	steps := []string{"device 4GiB", "gate", pick("", "", "exclusive"), "policy spill offload_after=6s " + pick("", "shadow_after=1s", "keep_host=128MiB")}
	add := func(format string, args ...any) { steps = append(steps, fmt.Sprintf(format, args...)) }
	var live []string
	for i := range 80 {
		switch choice := random.IntN(20); {
		case choice < 5 || len(live) == 0:
			tag := pick("x", "y")
			live = append(live, fmt.Sprint(tag, i))
			add("alloc %s%d %s stream=%d tag=%s", tag, i, pick("700", "3MiB", "20MiB", "100MiB"), random.IntN(2), tag)
		case choice < 8:
			at := random.IntN(len(live))
			add("free %s busy=%s", live[at], pick("0s", "0s", "30ms"))
			live = slices.Delete(live, at, at+1)
		case choice < 11:
			add("work %s %s kernel=%s", pick("1ms", "2s", "5s"), pick("", pick(live...)), pick("1ms", "300ms", "5s"))
		case choice < 15:
			add("%s", pick("sleep 10ms", "sleep 2s", "sleep 4s", "sleep 10s", "join"))
		case choice < 17:
			add("%s", pick("limit 128MiB", "limit 512MiB", "limit none", "trim"))
		case choice < 18:
			add("%s", pick("pause", "resume", "pause tag=x", "resume tag=x"))
		case choice < 19:
			if name := pick(live...); name[0] == 'x' { // an exported block cannot be discarded
				add("export %s", name)
			}
		default:
			add("pause tag=y discard; %s; resume tag=y", pick("work 1s", "sleep 10s", "work 1s; join; sleep 3s"))
		}
	}
	return strings.Join(append(steps, "join"), ";")
}

func TestRandomGatedProgramsAreSafe(t *testing.T) {
	for seed := range uint64(100) {
		tr := scenario(t, randomGatedSteps(seed))
		if _, err := library.run(t.Context(), tr, Starting(tr), Options{}); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}
