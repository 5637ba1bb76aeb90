package replay

import (
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// rivals are two processes that do not fit together.
const rivals = "device 4GiB; context 0; share fairshare; process a; alloc x 3GiB; sleep 10s; process b; alloc x 3GiB; "

var asWritten = trace.Choice{}

func TestTheExampleDay(t *testing.T) {
	skipLongReplay(t)
	result := must(library.Test(t.Context(), open(t, "../../../examples/team-day.scenario"), asWritten))(t)
	if result.Failures != nil || result.Checked == 0 {
		t.Errorf("%d expectations, with failures %q", result.Checked, result.Failures)
	}
}

func TestWhatIsEachProcesssOwn(t *testing.T) {
	for _, steps := range []string{
		"share fairshare; process a; alloc x 1MiB stream=1; process b; alloc x 2MiB stream=1; done stream=1; free x; process a; expect live == 1MiB",
		"share fairshare; process a; expect context == 526MiB; work 2s; process b; work 1s; join; process a; expect worked <= 1001ms",
		"share fairshare; process a; policy fraction size=1GiB; alloc x 1; expect held == 1GiB; process b; alloc x 1; expect held == 2MiB",
		"share fairshare; process a; alloc x 1; expect held == 2MiB; policy fraction size=1GiB; expect held >= 1GiB",
		"device 4GiB; share fairshare; process a; alloc x 2GiB; work 1h; sleep 1s; exit; outside 4GiB",
		// A wait of over a day is no failure while another process works.
		rivals + "process c priority=1; alloc x 3GiB; work 50h; sleep 10s; process a; work 1s; join; expect waited >= 49h",
	} {
		wantToPass(t, steps)
	}
}

func TestMisuseOfASharedCardThatOnlyAReplayFinds(t *testing.T) {
	for steps, want := range map[string]string{
		"share spill; process a":                                            "s:1: policy spill is for a pool",
		"share fairshare; process a; share lazyinit":                        "s:3: policy lazyinit is for a pool",
		"share fairshare; process a; policy fairshare":                      "s:3: policy fairshare is for an arbiter",
		"policy fairshare; alloc a 1":                                       "s:1: policy fairshare is for an arbiter",
		"share fallback turn=1s; process a":                                 "s:1: the arbiter's fallback has no settings",
		"share fairshare trun=1s; process a":                                "s:1: policy fairshare: ",
		"share fairshare; process a guarantee=60%; process b guarantee=60%": "s:3: process b cannot start: a guarantee of",
	} {
		if _, err := library.Test(t.Context(), scenario(t, steps), asWritten); !errors.Is(err, invalid.Err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want bad input with %q", steps, err, want)
		}
	}
}

func TestAnOverrideGoesToTheArbiterOrToTheMembers(t *testing.T) {
	tr := scenario(t, "share fairshare turn=9s; process a; policy spill idle=1h order=oldest; alloc x 1; process b; alloc x 1")
	for _, c := range []struct {
		override         trace.Choice
		arbiter, members string
	}{
		{asWritten, "fairshare turn=9s", "spill"},
		{asWritten.With(map[string]string{"idle": "2s"}), "fairshare idle=2s turn=9s", "spill"},
		{trace.Choice{Name: "fairshare"}.With(map[string]string{"turn": "1s"}), "fairshare turn=1s", "spill"},
		{trace.Choice{Name: Fallback}, Fallback, "spill"},
		{lazyinit.With(map[string]string{"idle": "2s"}), "fairshare turn=9s", "lazyinit"},
	} {
		r := must(library.Test(t.Context(), tr, c.override))(t)
		if got := (trace.Choice{Name: r.Policy, Settings: r.Settings}).String(); got != c.arbiter || r.Processes[0].PoolPolicy != c.members || r.Processes[1].PoolPolicy != c.members {
			t.Errorf("%q: the arbiter ran %s, and the members %s and %s", c.override, got, r.Processes[0].PoolPolicy, r.Processes[1].PoolPolicy)
		}
	}
}

// An arbiterFunc is an arbiter's policy that gives each member the grant that it returns.
type arbiterFunc struct {
	wire.Instance
	grant func() (wire.Grant, error)
}

func (f arbiterFunc) Name() string                  { return "written for a test" }
func (f arbiterFunc) Start() (wire.Instance, error) { return f, nil }
func (f arbiterFunc) Hooks() wire.Hooks             { return wire.HookArbitrate }
func (f arbiterFunc) Close() error                  { return nil }

func (f arbiterFunc) Arbitrate(m *wire.Machine, answer *wire.Allotment) (bool, error) {
	grant, err := f.grant()
	for range m.Members {
		answer.Grants = append(answer.Grants, grant)
	}
	return true, err
}

func testUnder(t *testing.T, steps string, grant func() (wire.Grant, error)) (*Result, error) {
	cast := &Cast{Arbiter: arbiterFunc{grant: grant}, Members: []engine.Policy{must(library.Load(spill))(t)}}
	return Run(t.Context(), scenario(t, steps), Options{Cast: cast, Test: true})
}

func TestABadArbiterFailsAScenarioAndNeverHangs(t *testing.T) {
	const steps = "share fallback; process a; sleep 1s; work 1s; join"
	r := must(testUnder(t, steps, func() (wire.Grant, error) { return wire.Grant{Wait: true}, nil }))(t)
	if len(r.Failures) != 1 || !strings.HasPrefix(r.Failures[0], "s:5: the work would never be done") {
		t.Errorf("a gate that stays shut: %q", r.Failures)
	}
	r = must(testUnder(t, steps, func() (wire.Grant, error) { return wire.Grant{}, errors.New("a trap") }))(t)
	if len(r.Failures) != 1 || !strings.Contains(r.Failures[0], "a trap") || r.Processes[0].Worked != time.Second {
		t.Errorf("a fault: %q, after %v of work", r.Failures, r.Processes[0].Worked)
	}
	// Each lower grant must be confirmed, which prompts the next.
	bytes := uint64(64 * units.GiB)
	_, err := testUnder(t, steps, func() (wire.Grant, error) {
		bytes--
		return wire.Grant{Bytes: bytes}, nil
	})
	if !errors.Is(err, errStandstill) {
		t.Errorf("grants that never settle: %v", err)
	}
}

func TestEachProcessIsSummedUp(t *testing.T) {
	tr := scenario(t, rivals+"work 1m; process a; work 1h; alloc huge 1TiB; sleep 3m; exit; sleep 1m")
	r := run(t, tr, asWritten, Options{Timeline: true})
	a, b := r.Processes[0], r.Processes[1]
	if !a.Exited || a.Worked+a.WorkLeft != time.Hour || a.Refusals != 1 || a.Ended > r.Elapsed-time.Minute || a.Waited < time.Minute {
		t.Errorf("a: %+v", a)
	}
	if b.Exited || b.Worked != time.Minute || b.Refusals != 0 || b.Started < 10*time.Second || b.PeakHeld != 3*units.GiB || b.LongestWait < 5*time.Second {
		t.Errorf("b: %+v", b)
	}
	if r.Evicted != a.Evicted+b.Evicted || r.PeakLive != 6*units.GiB || r.Switches < 10 {
		t.Errorf("in all: %+v, %+v", r, r.Sharing)
	}
	if plain := run(t, tr, trace.Choice{Name: Fallback}, Options{}); plain.Processes[0].WorkedFromHost+plain.Processes[1].WorkedFromHost < 55*time.Second {
		t.Errorf("under the fallback: %+v, %+v", plain.Processes[0], plain.Processes[1])
	}
	again := run(t, tr, asWritten, Options{})
	if again.History = r.History; !reflect.DeepEqual(r, again) {
		t.Errorf("a second replay, with no history, differs:\n%+v\n%+v", r.Sharing, again.Sharing)
	}
}

func TestANewcomerDoesNotWaitForAnOutsider(t *testing.T) {
	r := run(t, scenario(t, "device 8GiB; share fairshare; outside 8000MiB; process a; alloc x 1"), asWritten, Options{})
	if r.Elapsed > time.Second || r.Processes[0].Refusals != 1 || len(r.Warnings) != 1 {
		t.Errorf("%d refusals after %v, with warnings %q", r.Processes[0].Refusals, r.Elapsed, r.Warnings)
	}
}

// The joins take twice as long as planned, so the columns must grow.
func TestAHistoryAddsUp(t *testing.T) {
	r := run(t, scenario(t, rivals+"outside 100MiB; work 2m; process a; work 2m; join; process b; join"), asWritten, Options{Timeline: true})
	h := r.History
	for i, p := range h.Processes {
		var worked float64
		for _, sum := range p.Works {
			worked += sum
		}
		if math.Abs(worked-float64(r.Processes[i].Worked)) > float64(time.Millisecond) {
			t.Errorf("process %d worked for %v, and for %v in the history", i, r.Processes[i].Worked, time.Duration(worked))
		}
	}
	outside, a, b := h.Means(h.Outside), h.Means(h.Processes[0].Held), h.Means(h.Processes[1].Held)
	if h.End != r.Elapsed || len(a) < Buckets/2 || len(a) > Buckets || math.Round(outside[len(a)-1]) != 100*units.MiB {
		t.Fatalf("%d columns of %v up to %v, of %v", len(a), h.Column, h.End, r.Elapsed)
	}
	for i := range a {
		if sum := outside[i] + a[i] + b[i]; sum > 4*units.GiB {
			t.Fatalf("column %d has %s on the card", i, units.Size(uint64(sum)))
		}
	}
}

func TestALongWaitIsCheapAndEndsOnTime(t *testing.T) {
	skipLongReplay(t)
	tr := scenario(t, rivals+"process c priority=1; alloc x 3GiB; work 1000h; sleep 10s; process a; work 1s; sleep 1200h")
	r := run(t, tr, asWritten, Options{})
	// Exact ticks would be 13 million. The wait ends a second after the work, when that has counted as idle.
	if over := r.Processes[0].LongestWait - (1000*time.Hour - 10*time.Second); r.PolicyCalls > 100_000 || over < 0 || over > 3*time.Second {
		t.Errorf("%d calls, and a wait of %v", r.PolicyCalls, r.Processes[0].LongestWait)
	}
}

// Here b's own policy brings its data back, on pages that are promised before they are made.
func TestTheArbiterNeverOverratesTheCard(t *testing.T) {
	tr := scenario(t, "device 4GiB; context 256MiB; share fairshare; process b; limit 1GiB; alloc x 2GiB; work 1m; sleep 10s; limit none; join; expect x on device")
	var most uint64
	options := Options{Cast: must(library.Cast(tr, asWritten, true))(t), Test: true, audit: func(g *team) {
		if cards := g.arbiter.Status().Cards; g.clock.Elapsed() > time.Second {
			most = max(most, cards[0].Room)
		}
	}}
	const margin = 512 * units.MiB
	if r := must(Run(t.Context(), tr, options))(t); r.Failures != nil || most != 4*units.GiB-256*units.MiB-margin {
		t.Errorf("the room was up to %s, with failures %q", units.Size(most), r.Failures)
	}
}
