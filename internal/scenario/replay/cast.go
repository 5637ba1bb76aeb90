package replay

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
	"github.com/gpupolicy/gpupolicy/policies"
)

// Fallback stands, in place of a policy's name, for an arbiter that has none.
const Fallback = "fallback"

// memberPolicy is that of a process with no policy line, as under run --share.
const memberPolicy = "spill"

// A Cast is the policies of a scenario that shares its card.
type Cast struct {
	// Arbiter is nil for the fallback. Settings are what it was loaded with.
	Arbiter  engine.Policy
	Settings map[string]string
	// Members has the one to start with for each of the trace's Processes.
	Members []engine.Policy
	// SwapArbiter and SwapMember load the policy of a later share line and policy line. Nil ignores such lines.
	SwapArbiter, SwapMember func(trace.Choice) (engine.Policy, error)
}

// Cast loads the policies that a scenario names. An override for a pool replaces every member's first
// policy, and any other the first share line. Unless keepSwaps, the later lines of the kind that it replaces are ignored.
func (l *Library) Cast(t *trace.Trace, override trace.Choice, keepSwaps bool) (*Cast, error) {
	cast := &Cast{
		SwapArbiter: func(choice trace.Choice) (engine.Policy, error) { return l.loadForArbiter(locate(t, choice)) },
		SwapMember:  l.Swaps(t),
	}
	forArbiter, forMembers, err := l.sortOverride(override)
	if err != nil {
		return nil, err
	}
	if forArbiter.Name != "" && !keepSwaps {
		cast.SwapArbiter = nil
	}
	if forMembers.Name != "" && !keepSwaps {
		cast.SwapMember = nil
	}
	choice := forArbiter
	if !isFallback(choice) {
		if choice, err = l.replace(locate(t, *t.Arbiter), forArbiter); err != nil {
			return nil, err
		}
	}
	if cast.Arbiter, err = l.loadForArbiter(choice); err != nil {
		return nil, blameLine(t, t.ArbiterLine, forArbiter, err)
	}
	cast.Settings = choice.Settings
	for _, process := range t.Processes {
		policy, err := l.castMember(t, process, forMembers)
		if err != nil {
			return nil, blameLine(t, process.PolicyLine, forMembers, err)
		}
		cast.Members = append(cast.Members, policy)
	}
	return cast, nil
}

// Arbiters lists what to compare on a shared card: the scenario as written, which is the
// empty choice, the fallback, and those added. Common settings alone add the scenario's policy with them.
func (l *Library) Arbiters(t *trace.Trace, added []trace.Choice, common map[string]string) ([]trace.Choice, error) {
	choices := []trace.Choice{{}}
	if !isFallback(*t.Arbiter) {
		choices = append(choices, trace.Choice{Name: Fallback})
	}
	if len(added) == 0 && len(common) > 0 {
		added, common = []trace.Choice{locate(t, *t.Arbiter).With(common)}, nil
	}
	added = slices.DeleteFunc(slices.Clone(added), func(c trace.Choice) bool { return isFallback(c) && len(c.Settings) == 0 })
	for _, choice := range added {
		if _, err := l.loadForArbiter(choice); err != nil {
			return nil, err
		}
	}
	added, err := l.Share(added, common)
	return append(choices, added...), err
}

// sortOverride returns the override as one of the two, and the other empty.
func (l *Library) sortOverride(override trace.Choice) (forArbiter, forMembers trace.Choice, err error) {
	if override.Name == "" || isFallback(override) {
		return override, forMembers, nil
	}
	policy, err := l.Load(override)
	if err == nil && arbitrates(policy) {
		return override, forMembers, nil
	}
	return forArbiter, override, err
}

func (l *Library) castMember(t *trace.Trace, process trace.Process, override trace.Choice) (engine.Policy, error) {
	line := trace.Choice{Name: memberPolicy}
	if process.Policy != nil {
		line = locate(t, *process.Policy)
	}
	choice, err := l.replace(line, override)
	if err != nil {
		return nil, err
	}
	return l.LoadForPool(choice)
}

// blameLine says which line named a policy that cannot be loaded, unless an override did.
func blameLine(t *trace.Trace, line int, override trace.Choice, err error) error {
	if override.Name != "" || line == 0 {
		return err
	}
	return fmt.Errorf("%s: %w", t.Place(line), err)
}

func isFallback(choice trace.Choice) bool { return strings.EqualFold(choice.Name, Fallback) }

// loadForArbiter returns nil for the fallback.
func (l *Library) loadForArbiter(choice trace.Choice) (engine.Policy, error) {
	if isFallback(choice) && len(choice.Settings) > 0 {
		return nil, invalid.Errorf("the arbiter's fallback has no settings: leave out %.64s", choice.Pairs()[0])
	}
	if isFallback(choice) {
		return nil, nil
	}
	policy, err := l.Load(choice)
	if err != nil {
		return nil, err
	}
	if !arbitrates(policy) {
		return nil, invalid.Errorf("policy %s is for a pool, as it has no arbitrate hook: an arbiter takes one such as %s, and a process's own goes on a policy line",
			choice.Name, policies.DefaultArbiter)
	}
	return policy, nil
}
