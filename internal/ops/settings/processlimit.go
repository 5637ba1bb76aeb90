package settings

import (
	"cmp"
	"os"
	"strings"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/guest"
)

// This file has the process limit: the one setting where the lowest wins, whoever gave it.

// ProcessLimitAtStart is the variable as the process was started with it, whatever it has set since.
func ProcessLimitAtStart() string {
	// Without the file, the variable as it is now still counts.
	environ, _ := guest.Get(func() ([]byte, error) { return os.ReadFile("/proc/thread-self/environ") })
	for entry := range strings.SplitSeq(string(environ), "\x00") {
		if text, found := strings.CutPrefix(entry, EnvProcessLimit+"="); found {
			return text
		}
	}
	return ""
}

// Lower is the limit that holds where both do. A size and a share cannot be compared without a card, so it keeps both.
func Lower(a, b engine.Limit) engine.Limit {
	return engine.Limit{
		Bytes: min(cmp.Or(a.Bytes, b.Bytes), cmp.Or(b.Bytes, a.Bytes)),
		Share: min(cmp.Or(a.Share, b.Share), cmp.Or(b.Share, a.Share)),
	}
}

// Lowered is have, unless asked takes something off it.
func Lowered(have, asked Value[engine.Limit]) Value[engine.Limit] {
	if lower := Lower(have.Value, asked.Value); lower != have.Value {
		return Value[engine.Limit]{lower, asked.From}
	}
	return have
}

// parseLimits is ParseLimit for all that FormatLimit writes.
func parseLimits(text string) (lowest engine.Limit, err error) {
	for part := range strings.SplitSeq(text, " and ") {
		limit, err := ParseLimit(part)
		if err != nil {
			return engine.Limit{}, err
		}
		lowest = Lower(lowest, limit)
	}
	return lowest, nil
}

func (r *resolver) processLimit(args Arguments) Value[engine.Limit] {
	atStart := resolver{getenv: func(string) string { return args.ProcessLimitAtStart }}
	limit := pick(&atStart, nil, EnvProcessLimit, engine.Limit{}, parseLimits)
	r.fail(atStart.err)
	limit = Lowered(limit, pick(r, nil, EnvProcessLimit, engine.Limit{}, parseLimits))
	if args.ProcessLimit != nil {
		limit = Lowered(limit, Value[engine.Limit]{*args.ProcessLimit, FromArgument})
	}
	return limit
}

// LiftRefused words a warning if a process limit that was asked for is above the one in force, and is else empty.
func (s Settings) LiftRefused(asked *engine.Limit) string {
	if asked == nil {
		return ""
	}
	have := s.ProcessLimit.Value
	if asked.Bytes > have.Bytes || asked.Share > have.Share || (*asked == engine.Limit{} && have != engine.Limit{}) {
		return "the process limit stays at " + FormatLimit(have) + ": it can be lowered from here, but not lifted"
	}
	return ""
}
