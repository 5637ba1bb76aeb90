package alloc

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A note is one decision as figures. It is put into words only when somebody asks.
type note struct {
	hook                            wire.Hooks
	at                              time.Duration
	live, held, cached, host, spare uint64 // spare is the card's free memory
	decided                         bool
	fault                           string

	plan            wire.Plan
	shortage        wire.Shortage // its Request for grow too
	growth          wire.Growth
	recovery        wire.Recovery
	adjustment      wire.Adjustment
	purpose         wire.Purpose
	need            uint64
	offered, chosen int
	firstChosen     [6]uint32

	before, after effects
	result        string
}

// history keeps a pool's last decisions.
type history struct {
	notes [32]*note
	next  int
}

// beginNote takes the snapshot for a question.
func (a *advisor) beginNote(hook wire.Hooks) *note {
	view := a.snapshot(&a.exchange.pool)
	return &note{
		hook: hook, at: view.Now, before: *a.effects,
		live: view.Live, held: view.Held, cached: view.Cached, host: view.Host, spare: view.Free,
	}
}

// conclude files a note, which may be nil, once the engine has acted on it.
func (a *advisor) conclude(n *note, result string) {
	if n == nil {
		return
	}
	n.after, n.result = *a.effects, result
	if explain := a.options.Explain; explain != nil {
		explain(n.decision(a.ordinal))
	}
	// An idle pool's ticks would soon push out everything of interest.
	if n.hook != wire.HookTick || n.after != n.before || n.fault != "" {
		a.history.notes[a.history.next] = n
		a.history.next = (a.history.next + 1) % len(a.history.notes)
	}
}

// Decisions is the last few of one device's policy, oldest first. Ticks that changed nothing are left out.
func (e *Engine) Decisions(device int) []Decision {
	var decisions []Decision
	e.peek(device, func(p *pool) bool {
		for i := range p.advisor.history.notes {
			if n := p.advisor.history.notes[(p.advisor.history.next+i)%len(p.advisor.history.notes)]; n != nil {
				decisions = append(decisions, n.decision(p.ordinal))
			}
		}
		return false
	})
	return decisions
}

var (
	causeNames = [...]string{
		wire.CauseCard: "card", wire.CauseLimit: "limit", wire.CauseCeiling: "ceiling",
		wire.CauseRefused: "policy", wire.CauseRule: "rule", wire.CauseHost: "host",
	}
	actionNames = [...]string{
		wire.Fail: "fail", wire.Retry: "retry", wire.UseCache: "use the cache", wire.WaitForWork: "wait for queued work",
		wire.Evict: "evict", wire.UseHost: "use the host", wire.Sleep: "wait for memory",
	}
	purposeNames = [...]string{
		wire.ToMove: "to move", wire.ToRelease: "to release", wire.ToHost: "to evict", wire.ToDevice: "to bring back",
		wire.ForKernel: "lacking for a kernel,",
	}
)

func outcome(err error) string {
	var lacks *shortfall
	switch {
	case err == nil:
		return ""
	case errors.As(err, &lacks):
		return fmt.Sprintf("fell %s short (%s)", units.Size(lacks.bytes), causeNames[lacks.cause])
	case errors.Is(err, errStartOver):
		return "started over"
	}
	return "failed: " + err.Error()
}

func recoveryOutcome(action wire.Action, err error) string {
	switch {
	case action == wire.Fail:
		return "refused the request"
	case err == nil:
		return "started over"
	}
	return outcome(err)
}

// phrases is a list that leaves out amounts of zero.
type phrases []string

func (l *phrases) add(format string, args ...any) { *l = append(*l, fmt.Sprintf(format, args...)) }

func (l *phrases) size(format string, bytes uint64) {
	if bytes > 0 {
		l.add(format, units.Size(bytes))
	}
}

func (l phrases) or(empty string) string {
	if len(l) == 0 {
		return empty
	}
	return strings.Join(l, ", ")
}

func (n *note) decision(device int) Decision {
	return Decision{Device: device, At: n.at, Hook: n.hook.String(), Saw: n.saw(), Said: n.said(), Did: n.did()}
}

func (n *note) saw() string {
	var l phrases
	switch r := &n.shortage.Request; n.hook {
	case wire.HookGrow, wire.HookOOMRetry:
		l.add("a request for %s%s", units.Size(r.Size), whose(r.Client, r.Tag))
		if n.hook == wire.HookGrow {
			l.add("%s missing, %s movable", units.Size(r.Missing), units.Size(r.Movable))
			break
		}
		l.add("%s short (%s), attempt %d", units.Size(n.shortage.Short), causeNames[n.shortage.Cause], n.shortage.Attempt)
		l.size("%s draining", n.shortage.Draining)
		l.size("%s evictable", n.shortage.Evictable)
	case wire.HookEvict:
		l.add("%s %s from %d candidates", units.Size(n.need), purposeNames[n.purpose], n.offered)
	}
	l.add("live %s, held %s, cached %s", units.Size(n.live), units.Size(n.held), units.Size(n.cached))
	l.size("host %s", n.host)
	l.add("card free %s", units.Size(n.spare))
	return l.or("")
}

// whose is the text that names a request's client and tag, for use after its size.
func whose(client, tag string) string {
	var l phrases
	if client != "" {
		l.add("client %q", client)
	}
	if tag != "" {
		l.add("tag %q", tag)
	}
	if len(l) == 0 {
		return ""
	}
	return " (" + l.or("") + ")"
}

func (n *note) said() string {
	if n.fault != "" {
		return n.fault
	}
	if !n.decided {
		return "no opinion"
	}
	var l phrases
	switch n.hook {
	case wire.HookReserve:
		l.size("floor %s", n.plan.Floor)
		l.size("ceiling %s", n.plan.Ceiling)
		l.size("host ceiling %s", n.plan.HostCeiling)
		if n.plan.Tick != 0 {
			l.add("tick every %s", n.plan.Tick)
		}
		if len(n.plan.Rules) > 0 {
			l.add("%d rules", len(n.plan.Rules))
		}
		return l.or("no terms")
	case wire.HookGrow:
		if n.growth.Refuse {
			return "refuse"
		}
		l.size("move %s", n.growth.Move)
		l.size("create %s", n.growth.Create)
		l.size("put %s on the host", n.growth.Host)
		l.size("use pages of %s at most", n.growth.PageSize)
		if n.growth.WholePages {
			l.add("use whole pages")
		}
		if n.growth.Wait > 0 {
			l.add("wait %s at most for busy cache", n.growth.Wait)
		}
		return l.or("create what is missing")
	case wire.HookEvict:
		shown := n.firstChosen[:min(n.chosen, len(n.firstChosen))]
		return fmt.Sprintf("%d of them, starting with %v", n.chosen, shown)
	case wire.HookOOMRetry:
		l.add("%s", actionNames[n.recovery.Action])
		if n.recovery.Action == wire.Sleep {
			l.add("%s at most", n.recovery.Duration)
		}
	default:
		l.size("release %s", n.adjustment.Release)
		l.size("create %s", n.adjustment.Create)
		l.size("bring back %s", n.adjustment.Restore)
		l.size("release %s of host pages", n.adjustment.ReleaseHost)
		l.size("evict %s", n.adjustment.Evict)
		l.size("shadow %s", n.adjustment.Shadow)
		l.size("keep %s of host pages", n.adjustment.KeepHost)
		if n.adjustment.Replan {
			l.add("plan again")
		}
	}
	return l.or("no change")
}

func (n *note) did() string {
	var l phrases
	if moves := n.after.moves - n.before.moves; moves > 0 {
		l.add("moved %d pages", moves)
	}
	l.size("created %s", n.after.created-n.before.created)
	l.size("released %s", n.after.released-n.before.released)
	l.size("evicted %s", n.after.evicted-n.before.evicted)
	l.size("brought back %s", n.after.restored-n.before.restored)
	if n.result != "" {
		l.add("%s", n.result)
	}
	return l.or("nothing")
}
