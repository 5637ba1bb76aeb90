package launch

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

// Other frameworks' memory variables. They are translated into settings, and not passed on as they are.
var (
	fractionVariables    = []string{"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION", "PJRT_ALLOCATOR_FRACTION"}
	preallocateVariables = []string{"XLA_PYTHON_CLIENT_PREALLOCATE", "PJRT_ALLOCATOR_PREALLOCATE"}
)

const (
	cupyLimit     = "CUPY_GPU_MEMORY_LIMIT"
	unifiedMemory = "TF_FORCE_UNIFIED_MEMORY"
)

// A claim is a variable's text and name.
type claim = settings.Value[string]

// take removes the variables, and returns those that were not empty.
func (p *Plan) take(names ...string) []claim {
	var claims []claim
	for _, name := range names {
		if text := strings.TrimSpace(p.env.get(name)); text != "" {
			claims = append(claims, claim{Value: text, From: name})
		}
		p.env.set(name, "")
	}
	return claims
}

// agreed parses the claims and returns their common value, or an error if they differ.
func agreed[T comparable](claims []claim, parse func(string) (T, error)) (value T, err error) {
	for i, c := range claims {
		earlier := value
		if value, err = parse(c.Value); err != nil {
			return value, fmt.Errorf("%s: %w", c.From, err)
		}
		if i > 0 && value != earlier {
			return value, fmt.Errorf("%s=%s and %s=%s disagree: unset one of them", claims[0].From, claims[0].Value, c.From, c.Value)
		}
	}
	return value, nil
}

func (p *Plan) translateXLA() error {
	fractions, preallocations := p.take(fractionVariables...), p.take(preallocateVariables...)
	if p.env.get(envRun) != "" && len(fractions) == 0 {
		if on, err := agreed(preallocations, units.ParseBool); err == nil && !on {
			return nil // an outer `run` wrote these
		}
	}
	claims := slices.Concat(fractions, preallocations)
	if len(claims) == 0 {
		return nil
	}
	if p.Settings.Policy.From != settings.FromDefault || p.Settings.Share.Value {
		for _, c := range claims {
			p.warn("%s=%s is ignored, since policy %s was chosen", c.From, c.Value, p.Settings.Policy.Value)
		}
		return nil
	}
	if slices.ContainsFunc(fractions, exceedsCard) {
		return p.translateOversubscription(fractions)
	}
	p.Settings.Policy = claim{Value: "fraction", From: claims[0].From}
	if _, sized := p.Settings.Set["size"]; sized {
		fractions = nil
	}
	formatShare := func(share float64) string { return strconv.FormatFloat(share, 'f', -1, 64) }
	return errors.Join(
		translateSetting(p, "fraction", fractions, parseFraction, formatShare),
		translateSetting(p, "preallocate", preallocations, units.ParseBool, strconv.FormatBool))
}

func exceedsCard(fraction claim) bool {
	cards, err := strconv.ParseFloat(fraction.Value, 64)
	return err == nil && cards > 1 && !math.IsInf(cards, 0)
}

// translateOversubscription takes a fraction above 1. With unified memory XLA then uses
// the host's memory too. Without, the fraction may as well be a percentage that lacks its sign.
func (p *Plan) translateOversubscription(fractions []claim) error {
	if _, err := agreed(fractions, func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }); err != nil {
		return err
	}
	first := fractions[0]
	if on, _ := units.ParseBool(p.env.get(unifiedMemory)); !on {
		return fmt.Errorf("%s=%s is more than the card: to use host memory too, choose --policy spill; for a part of the card, give a fraction up to 1",
			first.From, first.Value)
	}
	p.env.set(unifiedMemory, "")
	p.Settings.Policy = claim{Value: "spill", From: first.From}
	p.warn("%s=%s with %s asks for more than the card, so policy spill takes the place of unified memory. --set max_host=SIZE caps its host memory",
		first.From, first.Value, unifiedMemory)
	return nil
}

func translateSetting[T comparable](p *Plan, key string, claims []claim, parse func(string) (T, error), format func(T) string) error {
	own, given := p.Settings.Set[key]
	if len(claims) == 0 || own.From == settings.FromArgument {
		return nil
	}
	if given {
		claims = append(claims, claim{Value: own.Value, From: own.From + "'s " + key})
	}
	value, err := agreed(claims, parse)
	p.Settings.Set[key] = claim{Value: format(value), From: claims[0].From}
	return err
}

// parseFraction also takes an exponent, as XLA does.
func parseFraction(text string) (float64, error) {
	if share, err := strconv.ParseFloat(text, 64); err == nil && share > 0 && share <= 1 {
		return share, nil
	}
	return units.ParseShare(text)
}

func (p *Plan) translateCuPy() error {
	claims, own := p.take(cupyLimit), p.Settings.Limit
	if len(claims) == 0 {
		return nil
	}
	if number, err := strconv.ParseFloat(strings.TrimSuffix(claims[0].Value, "%"), 64); err == nil && number == 0 {
		return nil // to CuPy 0 means no limit, which conflicts with no other limit
	}
	switch own.From {
	case settings.FromArgument:
		p.warn("%s=%s is ignored, since --limit was given", cupyLimit, claims[0].Value)
		return nil
	case settings.EnvLimit:
		claims = append(claims, claim{Value: p.env.get(own.From), From: own.From})
	}
	limit, err := agreed(claims, settings.ParseLimit)
	p.Settings.Limit = settings.Value[engine.Limit]{Value: limit, From: cupyLimit}
	return err
}
