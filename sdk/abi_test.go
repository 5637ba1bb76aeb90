//go:build !wasm

package sdk_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

type questionsFile struct {
	Pools     map[string]*wire.Pool
	Questions []struct {
		Name, Hook, Pool string
		Own              json.RawMessage
	}
}

type expectedFile struct {
	Name     string
	Hooks    []string
	Settings []hostabi.Setting
	Given    map[string]string
	Replies  map[string]json.RawMessage
}

func TestGuestsGiveTheFrozenReplies(t *testing.T) {
	asked := fixture[questionsFile](t, "questions.json")
	each(t, slices.Concat(probes, handwritten), func(t *testing.T, g testGuest) {
		want := fixture[expectedFile](t, g.expected)
		policy, instance := g.start(t, hostabi.Options{Settings: want.Given})
		if got := policy.Description(); got.Name != want.Name || !slices.Equal(got.Hooks, want.Hooks) || !reflect.DeepEqual(got.Settings, want.Settings) {
			t.Errorf("described as %+v, want %s with %v and %+v", got, want.Name, want.Hooks, want.Settings)
		}
		for _, q := range asked.Questions {
			t.Run(q.Name, func(t *testing.T) {
				checkHook(t, instance, q.Hook, asked.Pools[q.Pool], q.Own, want.Replies[q.Name])
			})
		}
	})
}

func checkHook(t *testing.T, in wire.Instance, hook string, pool *wire.Pool, own, want []byte) {
	switch hook {
	case "reserve":
		checkReply(t, want, func(r *wire.Plan) (bool, error) { return in.Reserve(pool, r) })
	case "grow":
		checkReply(t, want, func(r *wire.Growth) (bool, error) { return in.Grow(pool, parsed[wire.Request](t, own), r) })
	case "evict":
		checkReply(t, want, func(r *wire.Victims) (bool, error) { return in.Evict(pool, parsed[wire.Eviction](t, own), r) })
	case "oom_retry":
		checkReply(t, want, func(r *wire.Recovery) (bool, error) { return in.OOMRetry(pool, parsed[wire.Shortage](t, own), r) })
	case "tick":
		checkReply(t, want, func(r *wire.Adjustment) (bool, error) { return in.Tick(pool, r) })
	default:
		t.Fatalf("unknown hook %q", hook)
	}
}

func checkReply[R any](t *testing.T, expected []byte, ask func(*R) (bool, error)) {
	got := new(R)
	decided, err := ask(got)
	if err != nil {
		t.Fatal(err)
	}
	if !decided {
		got = nil
	}
	if want := *parsed[*R](t, expected); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestInitRejectsSettingsInItsOwnWords(t *testing.T) {
	each(t, probes, func(t *testing.T, g testGuest) {
		// The probe pads its message with as many marks as extra says. One too long is cut, not lost.
		for _, extra := range []string{"1", "3000"} {
			_, err := hostabi.Load(g.bytes(t), hostabi.Options{Settings: map[string]string{"extra": extra, "on": "no"}, CacheDir: cacheDir})
			var rejected *hostabi.SettingError
			if !errors.As(err, &rejected) || !strings.Contains(err.Error(), "extra needs on!") {
				t.Errorf("extra=%s: got %v", extra, err)
			}
		}
	})
}

func TestLogLinesAndLastWordsReachTheSandbox(t *testing.T) {
	each(t, probes, func(t *testing.T, g testGuest) {
		var log strings.Builder
		_, instance := g.start(t, hostabi.Options{Logger: hclog.New(&hclog.LoggerOptions{Output: &log})})
		if _, err := instance.Tick(&wire.Pool{Held: 4096}, new(wire.Adjustment)); err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(log.String(), "[WARN]") || !strings.Contains(log.String(), "held 4096") {
			t.Errorf("the log is %q", log.String())
		}
		_, err := instance.Grow(&wire.Pool{}, &wire.Request{Size: 1}, new(wire.Growth))
		var fault *hostabi.Fault
		if !errors.As(err, &fault) || !strings.Contains(fault.Message, "asked to crash") {
			t.Errorf("got %v", err)
		}
	})
}

func TestTheLargestQuestionFits(t *testing.T) {
	name := func(i int) string { return fmt.Sprintf("%0*d", wire.MaxNameBytes, i) }
	var pool wire.Pool
	for i := range wire.MaxUsages {
		pool.Clients = append(pool.Clients, wire.Usage{Name: name(i)})
	}
	pool.Tags = pool.Clients
	var eviction wire.Eviction
	for i := range wire.MaxCandidates {
		eviction.Candidates = append(eviction.Candidates, wire.Candidate{Client: name(i), Tag: name(-i)})
	}
	var first []uint32
	each(t, probes, func(t *testing.T, g testGuest) {
		_, instance := g.start(t, hostabi.Options{})
		var victims wire.Victims
		if _, err := instance.Evict(&pool, &eviction, &victims); err != nil {
			t.Fatal(err)
		}
		if first == nil {
			first = victims.Order
		}
		if len(victims.Order) != wire.MaxCandidates || !slices.Equal(victims.Order, first) {
			t.Errorf("its order of %d differs from the first guest's", len(victims.Order))
		}
	})
}

// The names agree in their first and last words and in length, which is all that the quick table looks at first.
func TestGoGuestTellsSimilarNamesApart(t *testing.T) {
	_, instance := goProbe.start(t, hostabi.Options{})
	var plan wire.Plan
	for round := range 200 { // more names than the guest keeps
		var pool wire.Pool
		for i := range wire.MaxUsages {
			formats := []string{"%d", "%07d", "%08d", "%016d", "the-same%05dthe-same"}
			pool.Clients = append(pool.Clients, wire.Usage{Name: fmt.Sprintf(formats[i%len(formats)], round*wire.MaxUsages+i)})
		}
		if _, err := instance.Reserve(&pool, &plan); err != nil {
			t.Fatal(err)
		}
		if !slices.EqualFunc(plan.Rules, pool.Clients, func(r wire.Rule, u wire.Usage) bool { return r.Client == u.Name }) {
			t.Fatalf("sent %+v, got back %+v", pool.Clients, plan.Rules)
		}
	}
}
