package workloads

import (
	"context"
	"fmt"
	"strings"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
	"github.com/gpupolicy/gpupolicy/internal/scenario/torchmodel"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

const (
	// limitStep is the smallest page.
	limitStep = 2 * units.MiB
	// The search for the policy's limit ends within 1/precision of it, and keeps the higher end.
	// It goes on for as long as the peer's lies within, so that it is known which is lower.
	precision = 400
	// cardBytes is more than any workload needs, so that only the limit refuses.
	cardBytes = 256 * units.GiB
)

// An Outcome is how a policy and the models fare on one workload. All of it is modelled.
type Outcome struct {
	Workload
	PeakLive uint64
	// Default and Expandable are the smallest limits of the models.
	Default, Expandable uint64
	// Lost is set when the policy refuses a request under Bound.
	Lost bool

	// The rest is zero after a quick trial.
	// Limit is the policy's smallest, and PeakHeld and DriverSeconds are what it takes with none.
	Limit, PeakHeld uint64
	DriverSeconds   float64
}

// Peer is the smallest limit of the better model.
func (o *Outcome) Peer() uint64 { return min(o.Default, o.Expandable) }

// Bound is the limit in which the policy must serve the workload: 1.05 times the peer's, plus 32 MiB.
func (o *Outcome) Bound() uint64 {
	return (o.Peer() + o.Peer()/20 + 32*units.MiB) / limitStep * limitStep
}

// Judge tries a workload under the bound and, unless quick, searches for the policy's smallest limit.
//
// Serving is not monotone in the limit, on either side, and doubt goes to the peer. A model's limit is the lowest
// that a bisection and a scan below it find. The policy must serve at the bound itself, and then gets a bisection alone.
func Judge(ctx context.Context, w Workload, policy engine.Policy, quick bool) (*Outcome, error) {
	t, err := trace.Read(fmt.Sprintf("seed %d", w.Seed), strings.NewReader(w.Scenario()), trace.Options{})
	if err != nil {
		return nil, err
	}
	defer t.Close()
	w.steps = nil // a thousand outcomes need not keep them
	o := &Outcome{Workload: w}
	if err := o.askModels(ctx, t); err != nil {
		return nil, err
	}
	run := func(limit uint64) (result *replay.Result) {
		if err == nil {
			options := replay.Options{Policy: policy, Capacity: cardBytes, Limit: &engine.Limit{Bytes: limit}, StopAtRefusal: true}
			if result, err = replay.Run(ctx, t, options); err != nil {
				err = fmt.Errorf("under a limit of %d MiB: %w", limit/units.MiB, err)
			} else if result.PolicyFaults > 0 {
				err = fmt.Errorf("%s: the policy faulted: %s", t.Name, result.LastFault)
			}
		}
		if err != nil {
			return &replay.Result{}
		}
		return result
	}
	serves := func(limit uint64) bool { return run(limit).Refused() == 0 }
	if o.Lost = !serves(o.Bound()); !quick {
		unlimited := run(0)
		o.PeakHeld, o.DriverSeconds = unlimited.PeakHeld, unlimited.DriverSeconds
		o.Limit = o.smallest(serves)
	}
	return o, err
}

func (o *Outcome) askModels(ctx context.Context, t *trace.Trace) error {
	roomy, err := torchmodel.Play(ctx, t, torchmodel.Options{})
	if o.PeakLive = roomy.PeakLive; err == nil {
		o.Default, err = torchmodel.SmallestRoom(ctx, t, torchmodel.Options{Variant: torchmodel.Default})
	}
	if err == nil {
		o.Expandable, err = torchmodel.SmallestRoom(ctx, t, torchmodel.Options{Variant: torchmodel.Expandable})
	}
	return err
}

// smallest bisects on the side of the bound that Lost says.
func (o *Outcome) smallest(serves func(limit uint64) bool) uint64 {
	short, enough := (o.PeakLive-1)/limitStep*limitStep, o.Bound()
	if o.Lost {
		short = enough
		for enough = max(o.PeakHeld, short+limitStep); enough < cardBytes && !serves(enough); {
			short, enough = enough, enough+2*(enough-short)
		}
	}
	for enough-short > limitStep && (enough-short > enough/precision || short < o.Peer() && o.Peer() <= enough) {
		if middle := (short + enough) / 2 / limitStep * limitStep; serves(middle) {
			enough = middle
		} else {
			short = middle
		}
	}
	return enough
}
