package arbiter

import "github.com/gpupolicy/gpupolicy/internal/alloc"

// A Local is a member in the arbiter's own process, as in a replay. Give it to the engine as its Wiring.Arbiter.
type Local struct {
	member *Member
	look   func(device int) (alloc.DeviceInfo, *uint64, error)
	engine *alloc.Engine
}

// JoinLocal adds such a member. Call Serve before its engine is used, and Leave once that is closed.
func (a *Arbiter) JoinLocal(who Identity, look func(device int) (card alloc.DeviceInfo, free *uint64, err error)) *Local {
	l := &Local{look: look}
	l.member = a.Join(who, func(device int, order alloc.Order) {
		a.options.Clock.AfterFunc(0, func() { l.engine.Obey(device, order) })
	})
	return l
}

// Serve puts an engine under the arbiter. The clock must fire timers in the order in which they were set.
func (l *Local) Serve(engine *alloc.Engine) {
	l.engine = engine
	engine.SetArbitrated(true)
}

// Look implements alloc.Arbiter.
func (l *Local) Look(device int) (alloc.DeviceInfo, *uint64, error) { return l.look(device) }

// Tell implements alloc.Arbiter.
func (l *Local) Tell(device int, demand alloc.Demand) {
	if err := l.member.Tell(device, demand); err != nil {
		l.member.arbiter.options.Logger.Error("a member's demand is refused", "member", l.member.Name, "cause", err)
	}
}

// Leave is the member's death.
func (l *Local) Leave() { l.member.Leave() }
