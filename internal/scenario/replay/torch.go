package replay

import (
	"cmp"
	"context"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/scenario/torchmodel"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// A TorchResult is what a model of PyTorch's allocator does with a trace, on the policies' card and under their limit.
type TorchResult struct {
	Allocator torchmodel.Variant `json:"allocator"`
	// Modelled is always set, so that a reader of the JSON cannot take this for the recording.
	Modelled  bool   `json:"modelled"`
	PeakHeld  uint64 `json:"peak_held_bytes"`
	FinalHeld uint64 `json:"final_held_bytes"`
	// Refusals counts the requests that should have been served and were not.
	Refusals uint64 `json:"refusals"`

	Timeline *Timeline `json:"-"`
}

// A TorchFit is how little device memory a model of PyTorch's allocator needs for a trace.
type TorchFit struct {
	Allocator torchmodel.Variant `json:"allocator"`
	// Limit is the smallest cap at which nothing is refused, and Room the least that a card must have beside the context.
	// They are nil if requests are refused on the whole simulated card.
	Limit *uint64 `json:"smallest_limit_bytes"`
	Room  *uint64 `json:"smallest_room_bytes"`
}

// torchVariants lists the models that have something to say of a trace.
func torchVariants(t *trace.Trace) ([]torchmodel.Variant, error) {
	if covered, err := torchmodel.Covers(t); !covered {
		return nil, err
	}
	return torchmodel.Variants, nil
}

func torchOptions(t *trace.Trace, variant torchmodel.Variant, card simgpu.Card) torchmodel.Options {
	return torchmodel.Options{
		Variant: variant, Room: card.Total - min(card.Context, card.Total-1),
		Skip: func(step *trace.Step) bool { return isProbe(t, step) },
	}
}

// torchCap is a limit as a PyTorch program would set it for itself.
func torchCap(limit engine.Limit, card simgpu.Card) uint64 {
	return units.LimitBytes(limit.Bytes, limit.Share, card.Total)
}

// torchCaps follows a trace's limit steps. The lower of the two kinds holds, as it does for a policy.
func torchCaps(card simgpu.Card) func(*trace.Step) uint64 {
	var pool, process uint64
	return func(step *trace.Step) uint64 {
		limit := torchCap(step.Limit, card)
		if step.Kind == trace.SetLimit {
			pool = limit
		} else if process = limit; limit != 0 {
			// PyTorch's cap leaves the context out. A recording says how much that and other libraries took.
			process -= min(cmp.Or(step.Size, card.Context), limit-1)
		}
		return min(cmp.Or(pool, process), cmp.Or(process, pool))
	}
}

func runTorch(ctx context.Context, t *trace.Trace, variant torchmodel.Variant, options Options) (*TorchResult, error) {
	card := SimulatedCard(t, options.Capacity)
	own := torchOptions(t, variant, card)
	if options.Limit != nil {
		own.Limit = torchCap(*options.Limit, card)
	} else {
		own.LimitOf = torchCaps(card)
	}
	var timeline *Timeline
	if options.Timeline {
		timeline = newTimeline(t)
		own.Observe = plotTorch(timeline)
	}
	r, err := torchmodel.Play(ctx, t, own)
	return &TorchResult{variant, true, r.PeakHeld, r.Held, r.Refused, timeline}, err
}

func plotTorch(timeline *Timeline) func(*trace.Step, torchmodel.Result) {
	var at time.Duration
	var played int64
	var refused uint64
	return func(step *trace.Step, now torchmodel.Result) {
		if at += step.Lasts(); now.Refused > refused {
			timeline.refuse(at, played)
		}
		timeline.sample(at, played, Sample{Live: now.Live, Held: now.Held})
		played, refused = played+1, now.Refused
	}
}

func fitTorch(ctx context.Context, t *trace.Trace, variant torchmodel.Variant, card simgpu.Card) (*TorchFit, error) {
	options := torchOptions(t, variant, card)
	limit, err := torchmodel.SmallestLimit(ctx, t, options)
	if err != nil || limit == 0 {
		return &TorchFit{Allocator: variant}, err
	}
	room := limit // the default allocator meets a cap just as it does the end of a card
	if variant != torchmodel.Default {
		room, err = torchmodel.SmallestRoom(ctx, t, options)
	}
	return &TorchFit{variant, &limit, &room}, err
}
