package alloc_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

var errTrap = errors.New("unreachable executed")

func trapping() *script {
	policy := planning(wire.Plan{Ceiling: 256 * MiB, Rules: []wire.Rule{{Client: "capped", MaxLive: MiB}}})
	policy.grow = func(*wire.Pool, *wire.Request, *wire.Growth) error { return errTrap }
	return policy
}

func TestFallbackServesAfterAFaultUnderTheLastTerms(t *testing.T) {
	var log bytes.Buffer
	policy := trapping()
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: policy, Logger: hclog.New(&hclog.LoggerOptions{Output: &log})})
	r.bytes(16 * MiB)
	r.bytes(16 * MiB)
	equal(t, "faults", r.stats().PolicyFaults, 1)
	equal(t, "log lines with the cause", strings.Count(log.String(), errTrap.Error()), 1)
	equal(t, "the last fault", r.stats().LastFault, `policy "script" faulted in grow: unreachable executed`)
	equal(t, "the cause", r.refused(alloc.Request{Size: GiB}).RefusedBy, "ceiling")
	equal(t, "the cause", r.refused(alloc.Request{Size: 2 * MiB, Client: "capped"}).RefusedBy, "rule")
	for range 6 {
		r.clock.Advance(time.Second)
		r.bytes(16 * MiB)
	}
	equal(t, "starts", policy.starts.Load(), 4)
	equal(t, "instances left", policy.running.Load(), 0)
}

func TestStrictReturnsTheFault(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: trapping(), Strict: true})
	_, err := r.Alloc(background, alloc.Request{Size: MiB})
	var fault *alloc.PolicyError
	if !errors.As(err, &fault) || fault.Hook != "grow" || !errors.Is(err, errTrap) {
		t.Fatalf("got %v", err)
	}
	equal(t, "live", r.stats().Live, 0)
}

func TestBadRepliesAreFaults(t *testing.T) {
	naming := func(order ...uint32) *script {
		policy := packing()
		policy.evict = func(_ *wire.Pool, _ *wire.Eviction, out *wire.Victims) error {
			out.Order = order
			return nil
		}
		return policy
	}
	for want, policy := range map[string]*script{
		"never offered":     naming(7),
		"named twice":       naming(0, 0),
		"unknown action":    always(wire.Recovery{Action: 99}),
		"unknown placement": planning(wire.Plan{Rules: []wire.Rule{{Placement: 9}}}),
		"257 rules":         planning(wire.Plan{Rules: make([]wire.Rule, 257)}),
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, simgpu.Card{Total: 128 * MiB}, alloc.Options{Policy: policy})
			first := r.bytes(64 * MiB)
			r.bytes(16 * MiB)
			r.must(r.Free(first, 0))
			r.bytes(96 * MiB)
			if got := r.stats().LastFault; !strings.Contains(got, want) {
				t.Errorf("the last fault is %q", got)
			}
		})
	}
}

func TestFailedSwapLeavesTheOldPolicyInCharge(t *testing.T) {
	old := planning(wire.Plan{Floor: 64 * MiB, Ceiling: 64 * MiB})
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: old})
	cannotStart := &script{start: func() error { return errTrap }}
	is(t, r.Swap(background, cannotStart), errTrap)
	r.bytes(16 * MiB)
	cannotPlan := &script{reserve: func(*wire.Pool, *wire.Plan) error { return errTrap }}
	is(t, r.Swap(background, cannotStart), errTrap)
	is(t, r.Swap(background, cannotPlan), errTrap)
	equal(t, "instances of the new policy", cannotPlan.running.Load(), 0)
	equal(t, "instances of the old policy", old.running.Load(), 1)
	equal(t, "the ceiling", r.stats().Ceiling, 64*MiB)

	r.must(r.Swap(background, planning(wire.Plan{Ceiling: 32 * MiB})))
	equal(t, "instances of the old policy", old.running.Load(), 0)
	equal(t, "held", r.stats().Held, 32*MiB)
}

func TestTicks(t *testing.T) {
	var ticks []time.Duration
	policy := planning(wire.Plan{Tick: time.Nanosecond})
	policy.tick = func(p *wire.Pool, out *wire.Adjustment) error {
		ticks = append(ticks, p.Now)
		*out = wire.Adjustment{Release: p.Cached, Next: time.Second}
		return nil
	}
	var decisions []alloc.Decision
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: policy, Explain: func(d alloc.Decision) { decisions = append(decisions, d) }})
	r.must(r.Free(r.bytes(GiB), 0))
	r.clock.Advance(1500 * time.Millisecond)
	equal(t, "the ticks", [2]time.Duration(ticks), [2]time.Duration{10 * time.Millisecond, 1010 * time.Millisecond})
	equal(t, "held", r.stats().Held, 0)
	equal(t, "what the tick said", decisions[1].Said, "release 1.00 GiB")
	equal(t, "what came of it", decisions[1].Did, "released 1.00 GiB")
	equal(t, "the decisions kept", len(r.Decisions(0)), 2)
	r.StopTicks()
	r.clock.Advance(time.Minute)
	equal(t, "ticks after StopTicks", len(ticks), 2)
}

func TestNoPolicyKeepsARequestForever(t *testing.T) {
	for action, longest := range map[wire.Action]time.Duration{wire.Fail: 0, wire.Retry: 0, wire.Evict: 0, wire.Sleep: 5 * time.Minute} {
		r := newRig(t, simgpu.Card{Total: GiB}, alloc.Options{Policy: always(wire.Recovery{Action: action, Duration: 1 << 62})})
		_ = r.refused(alloc.Request{Size: 2 * GiB})
		equal(t, "the time taken", r.clock.Elapsed(), longest)
	}
}

func TestARequestWaitsOnlyForTheWorkThatItNeeds(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: 96 * MiB}, alloc.Options{})
	var blocks [3]alloc.Block
	for i := range blocks {
		blocks[i] = r.alloc(alloc.Request{Size: 32 * MiB, Stream: alloc.Stream(1 + i)})
	}
	for i, busy := range map[int]time.Duration{0: time.Second, 2: time.Hour} {
		r.gpu.Work(alloc.Stream(1+i), blocks[i].Ptr, blocks[i].Size, busy)
	}
	r.must(r.Free(blocks[0], 1))
	r.must(r.Free(blocks[2], 3))
	r.bytes(KiB) // needs a large page released, which no wait on the GPU can bring about
	equal(t, "the time waited", r.clock.Elapsed(), time.Second)
}

// sleeper reports each sleep, and then sleeps until it is woken.
type sleeper struct {
	alloc.Clock
	asleep chan struct{}
}

func (s sleeper) Sleep(ctx context.Context, _ time.Duration, wake <-chan struct{}) {
	s.asleep <- struct{}{}
	select {
	case <-wake:
	case <-ctx.Done():
	}
}

func TestAWaitForMemoryEnds(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(e *alloc.Engine, held alloc.Block, cancel func()) error
		want error
	}{
		"at a free":     {func(e *alloc.Engine, held alloc.Block, _ func()) error { return e.Free(held, 0) }, nil},
		"at a limit":    {func(e *alloc.Engine, _ alloc.Block, _ func()) error { return e.SetLimit(0, alloc.Limit{}) }, nil},
		"at Close":      {func(e *alloc.Engine, _ alloc.Block, _ func()) error { return e.Close() }, alloc.ErrClosed},
		"when canceled": {func(_ *alloc.Engine, _ alloc.Block, cancel func()) error { cancel(); return nil }, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			driver := simgpu.New()
			clock := sleeper{driver.Clock(), make(chan struct{})}
			e, err := alloc.New(alloc.Options{
				Driver: driver, Clock: clock, Limit: alloc.Limit{Bytes: GiB}, Policy: always(wire.Recovery{Action: wire.Sleep}),
			}, alloc.Wiring{})
			is(t, err, nil)
			defer e.Close()
			held, err := e.Alloc(background, alloc.Request{Size: GiB})
			is(t, err, nil)
			ctx, cancel := context.WithCancel(background)
			defer cancel()
			result := make(chan error)
			go func() {
				_, err := e.Alloc(ctx, alloc.Request{Size: GiB})
				result <- err
			}()
			<-clock.asleep
			is(t, c.end(e, held, cancel), nil)
			is(t, <-result, c.want)
		})
	}
}
