package alloc

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// This file words why a request was refused, and what would have served it.

// refusedBy is the value of OutOfMemoryError.RefusedBy.
func (p *pool) refusedBy(lacks *shortfall) string {
	if p.refusedByGrant(lacks) {
		return "grant"
	}
	if _, owner := p.budget.lowestLimit(); lacks.cause == wire.CauseLimit && owner != operatorLayer {
		return layerNames[owner]
	}
	return causeNames[lacks.cause]
}

// refusedByGrant reports whether the arbiter's word, on the card or on the host, is what said no.
func (p *pool) refusedByGrant(lacks *shortfall) bool {
	if lacks.cause == wire.CauseHost && !lacks.forPause {
		room, _ := p.budget.room(OnHost)
		return room == p.budget.hostGrantLeft()
	}
	return lacks.cause == wire.CauseLimit && p.budget.grantBinds()
}

func (p *pool) refusalText(e *OutOfMemoryError, lacks *shortfall) string {
	if p.refusedByGrant(lacks) {
		return fmt.Sprintf("the card is shared, and its arbiter grants this process %s of it and %s of the host",
			units.Size(p.budget.grant.bytes), units.Size(p.budget.grant.host))
	}
	switch lacks.cause {
	case wire.CauseLimit:
		switch _, owner := p.budget.lowestLimit(); owner {
		case processLayer:
			return p.processRefusalText(e)
		case frameworkLayer:
			return "the pool would pass the limit of " + units.Size(e.Stats.Limit) + " that the program set as its framework's memory fraction"
		}
		return "the pool would pass its limit of " + units.Size(e.Stats.Limit)
	case wire.CauseCeiling:
		return fmt.Sprintf("the pool would pass the ceiling of %s that policy %q set", units.Size(e.Stats.Ceiling), e.Stats.Policy)
	case wire.CauseRefused:
		return fmt.Sprintf("policy %q refused it", e.Stats.Policy)
	case wire.CauseRule:
		return fmt.Sprintf("a rule of policy %q caps live memory%s at %s",
			e.Stats.Policy, whose(lacks.rule.Client, lacks.rule.Tag), units.Size(lacks.rule.MaxLive))
	case wire.CauseHost:
		return p.hostRefusalText(e, lacks)
	}
	if p.hostTotal != 0 && e.Size > e.Stats.Total+p.hostTotal {
		return "that is more than the whole card and the host cap together, which is at most " + units.Size(p.hostTotal)
	}
	if e.Size > e.Stats.Total {
		return "that is more than the whole card"
	}
	return "the card is full"
}

func (p *pool) processRefusalText(e *OutOfMemoryError) string {
	limit, rest := e.Stats.ProcessLimit, p.budget.rest.bytes
	text := "the whole process would pass its process limit of " + units.Size(limit)
	if aside := p.budget.rest.replayed; aside != 0 {
		return text + ", of which the recording sets " + units.Size(aside) + " aside for its context and other libraries"
	}
	return fmt.Sprintf("%s, of which its context and other libraries take %s%s, and %s is kept for them to grow",
		text, units.Size(rest), ifEstimated(&e.Stats), units.Size(p.budget.setAside(limit)-rest))
}

func ifEstimated(s *Stats) string {
	if s.ProcessEstimated {
		return " (an estimate: NVML does not show this process)"
	}
	return ""
}

func (p *pool) hostRefusalText(e *OutOfMemoryError, lacks *shortfall) string {
	text := "the host is short of memory: the host cap, what this process may use, is " + units.Size(p.hostTotal)
	if room, _ := p.budget.room(OnHost); p.budget.hostCeiling != 0 && !lacks.forPause && room < int64(p.budget.hostSpare()) {
		text = fmt.Sprintf("host pages would pass the host cap of %s that policy %q set", units.Size(p.budget.hostCeiling), e.Stats.Policy)
	}
	if elsewhere := p.pinnedElsewhere(); elsewhere > 0 {
		text += ", and this process's other devices have " + units.Size(elsewhere) + " of it"
	}
	return text
}

// roundedUp words a size so that the figure, typed back in, is enough.
func roundedUp(bytes uint64) string {
	if bytes >= 10*units.GiB {
		return fmt.Sprintf("%.1fGiB", math.Ceil(float64(bytes)/float64(units.GiB)*10)/10)
	}
	return fmt.Sprintf("%dMiB", (bytes+units.MiB-1)/units.MiB)
}

const served = " would have served it."

func (p *pool) advice(e *OutOfMemoryError, r *request, lacks *shortfall) string {
	other := p.engine.wiring.Alternatives
	cardHasRoom := e.Free >= e.Short
	if p.refusedByGrant(lacks) {
		return `Ending one of the other members, or giving the arbiter's policy more host memory, may serve it: see "gpupolicy status arbiter".`
	}
	switch lacks.cause {
	case wire.CauseRule:
		return "A cap of " + roundedUp(lacks.rule.MaxLive+e.Short) + " in that rule would have let it through."
	case wire.CauseRefused:
		return "Another policy" + ifNamed(", such as %q,", other.Unbounded) + " would have tried it."
	case wire.CauseLimit:
		if cardHasRoom {
			return p.limitAdvice(e.Stats.Limit + e.Short)
		}
	case wire.CauseCeiling:
		if need := e.Stats.Ceiling + e.Short; cardHasRoom && (e.Stats.Limit == 0 || need+e.Stats.Charged <= e.Stats.Limit) {
			return fmt.Sprintf(`A ceiling of %s (%.0f%% of the card), or a policy with none%s,%s`,
				roundedUp(need), math.Ceil(100*float64(need)/float64(e.Stats.Total)), ifNamed(" such as %q", other.Unbounded), served)
		}
	case wire.CauseHost:
		if p.budget.hostCeiling != 0 && !lacks.forPause && p.budget.hostSpare() >= e.Short {
			return "A host cap" + ifNamed(" (%s)", other.HostCap) + " of " + roundedUp(p.budget.hostCeiling+e.Short) + served
		}
		return roundedUp(e.Short) + " more host memory" + served
	case wire.CauseCard:
		most, cause := p.budget.allowance()
		if len(e.Others) > 0 && e.Others[0].Bytes >= e.Short && (cause == wire.CauseCard || e.Stats.Held+e.Size <= most) {
			return fmt.Sprintf("Getting %s back from %s%s", units.Size(e.Short), describeProcess(e.Others[0]), served)
		}
	}
	if r.account != nil && !r.external && !r.useHost && r.account.placement != wire.PlaceDevice && p.budget.hostSpare() >= e.Short {
		return fmt.Sprintf("%s, with a %s of at least %s, would have put the excess on the host.",
			cmp.Or(ifNamed("The %q policy", other.Spilling), "A policy that uses host memory"),
			cmp.Or(other.HostCap, "host cap"), roundedUp(p.pages.pinned.bytes()+e.Short))
	}
	if e.Size > e.Stats.Total {
		return "Check the size."
	}
	return "Freeing " + units.Size(e.Short) + " first" + served
}

// limitAdvice names every layer that is below need, since lifting one alone would not help.
func (p *pool) limitAdvice(need uint64) string {
	tooLow := func(l layer) bool { return p.budget.limitOf(l) != 0 && p.budget.limitOf(l) < need }
	var lifts []string
	if tooLow(operatorLayer) {
		lifts = append(lifts, "limit of "+roundedUp(need))
	}
	if tooLow(frameworkLayer) {
		lifts = append(lifts, fmt.Sprintf("memory fraction of %.3f", math.Ceil(1000*float64(need)/float64(p.info.Total))/1000))
	}
	if tooLow(processLayer) {
		lifts = append(lifts, "process limit of "+roundedUp(roundUp(need, smallPage)+p.budget.setAside(everything)))
	}
	return "A " + cmp.Or(strings.Join(lifts, " and a "), "higher limit") + served
}

func ifNamed(format, name string) string {
	if name == "" {
		return ""
	}
	return fmt.Sprintf(format, name)
}
