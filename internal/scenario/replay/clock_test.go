package replay

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// exactTicks is how many ticks docs/traces.md promises at each end of a sleep, and after an effect.
const exactTicks = 5000

// A tickLog is a policy that ticks every second, and notes when.
type tickLog struct {
	wire.Instance // nil: the other hooks are not called
	answer        func(now time.Duration) (wire.Adjustment, error)
	times         []time.Duration
}

func (l *tickLog) Name() string                  { return "tick log" }
func (l *tickLog) Start() (wire.Instance, error) { return l, nil }
func (l *tickLog) Hooks() wire.Hooks             { return wire.HookReserve | wire.HookTick }
func (l *tickLog) Close() error                  { return nil }

func (l *tickLog) Reserve(_ *wire.Pool, plan *wire.Plan) (bool, error) {
	plan.Tick = time.Second
	return true, nil
}

func (l *tickLog) Tick(pool *wire.Pool, answer *wire.Adjustment) (_ bool, err error) {
	if l.times = append(l.times, pool.Now); l.answer != nil {
		*answer, err = l.answer(pool.Now)
	}
	return true, err
}

// wantExactAfter checks that the ticks that follow a moment come a second apart.
func (l *tickLog) wantExactAfter(t *testing.T, moment time.Duration, ticks int) {
	t.Helper()
	first, _ := slices.BinarySearch(l.times, moment+1)
	if last := first + ticks - 1; last >= len(l.times) || l.times[last] != moment+time.Duration(ticks)*time.Second {
		t.Errorf("some of the %d ticks after %v were left out", ticks, moment)
	}
}

func TestLongSleepLeavesOutOnlyTheMiddle(t *testing.T) {
	const length = 2400 * time.Hour
	for _, timeline := range []bool{false, true} {
		log := &tickLog{}
		must(Run(t.Context(), scenario(t, "alloc a 1; sleep 2400h"), Options{Policy: log, Timeline: timeline}))(t)
		if len(log.times) > 50_000 {
			t.Errorf("%d ticks ran", len(log.times))
		}
		log.wantExactAfter(t, 0, exactTicks)
		log.wantExactAfter(t, length-exactTicks*time.Second, exactTicks)
		for i, now := range log.times[1:] {
			if gap := now - log.times[i]; now%time.Second != 0 || gap > max(time.Second, log.times[i]/resolution) {
				t.Fatalf("a tick at %v, after a gap of %v", now, gap)
			}
		}
	}
}

func TestShorterSleepsRunEveryTick(t *testing.T) {
	log := &tickLog{}
	must(Run(t.Context(), scenario(t, "alloc a 1; sleep 9999s; sleep 9999s; sleep 9999s"), Options{Policy: log}))(t)
	log.wantExactAfter(t, 0, 3*9999)
}

func TestTicksAreExactAgainAfterAnEffect(t *testing.T) {
	skipLongReplay(t)
	const due = 100 * time.Hour
	for name, c := range map[string]struct {
		answer wire.Adjustment
		err    error
	}{
		"a release":    {answer: wire.Adjustment{Release: units.GiB}},
		"a new answer": {answer: wire.Adjustment{Replan: true}},
		"a fault":      {err: errors.New("a trap")},
	} {
		t.Run(name, func(t *testing.T) {
			var effect time.Duration
			log := &tickLog{answer: func(now time.Duration) (wire.Adjustment, error) {
				if now < due || effect != 0 {
					return wire.Adjustment{}, nil
				}
				effect = now
				return c.answer, c.err
			}}
			must(Run(t.Context(), scenario(t, "alloc a 1GiB; free a; sleep 200h"), Options{Policy: log}))(t)
			if effect < due || effect > due+due/resolution {
				t.Fatalf("what was due at %v came at %v", due, effect)
			}
			log.wantExactAfter(t, effect+time.Second, exactTicks-1) // a faulted policy restarts after a second
		})
	}
}

// Each tick gives the same answer, so only the pool's totals show that it has an effect.
func TestTicksThatKeepReleasingAllRun(t *testing.T) {
	skipLongReplay(t)
	const pages = 3 * exactTicks
	log := &tickLog{answer: func(time.Duration) (wire.Adjustment, error) { return wire.Adjustment{Release: 16 * units.MiB}, nil }}
	must(Run(t.Context(), scenario(t, "device 256GiB; alloc a 240000MiB; free a; sleep 24h"), Options{Policy: log}))(t)
	log.wantExactAfter(t, 0, pages)
}

func TestLongSleepEndsAsShortOnesDo(t *testing.T) {
	skipLongReplay(t)
	const (
		before = "limit 4GiB; alloc a 3GiB evictable; alloc b 3GiB; free b; free a; "
		after  = "alloc c 512MiB; sleep 1s"
	)
	for _, name := range []string{"lazyinit", "spill"} {
		for _, idle := range []string{"10s", "5h", "9h30m", "11h"} {
			choice := trace.Choice{Name: name, Settings: map[string]string{"idle": idle}}
			long := run(t, scenario(t, before+"sleep 10h;"+after), choice, Options{})
			short := run(t, scenario(t, before+strings.Repeat("sleep 1h;", 10)+after), choice, Options{})
			if long.PolicyCalls >= short.PolicyCalls {
				t.Errorf("%v: no tick was left out", choice)
			}
			long.PolicyCalls, long.DriverSeconds = short.PolicyCalls, short.DriverSeconds
			if !reflect.DeepEqual(long, short) {
				t.Errorf("%v:\none sleep  %+v\nten sleeps %+v", choice, long, short)
			}
		}
	}
}
