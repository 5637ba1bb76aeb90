package alloc

import (
	"errors"
	"fmt"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

const (
	fallbackName = "fallback"
	restartDelay = time.Second
	maxRestarts  = 3
)

// An advisor is one policy at work on one pool.
type advisor struct {
	policy   Policy
	name     string
	instance wire.Instance // nil while the fallback serves
	hooks    wire.Hooks    // of instance
	restarts int
	restart  timer
}

func newAdvisor(policy Policy) *advisor {
	if policy == nil {
		return &advisor{name: fallbackName}
	}
	return &advisor{policy: policy, name: policy.Name()}
}

func (a *advisor) use(instance wire.Instance) { a.instance, a.hooks = instance, instance.Hooks() }

func (a *advisor) has(hook wire.Hooks) bool { return a.hooks&hook != 0 }

func (a *advisor) stop() error {
	a.restart.cancel()
	instance := a.instance
	if a.instance, a.hooks = nil, 0; instance == nil {
		return nil
	}
	return instance.Close()
}

// An exchange is the records of the question being asked, kept so as not to allocate them anew.
type exchange struct {
	pool       wire.Pool
	request    wire.Request
	growth     wire.Growth
	eviction   wire.Eviction
	victims    wire.Victims
	shortage   wire.Shortage
	recovery   wire.Recovery
	adjustment wire.Adjustment
}

// startPolicy puts a new pool under its policy. One that cannot start has faulted.
func (p *pool) startPolicy(policy Policy) {
	p.advisor = newAdvisor(policy)
	if policy != nil {
		p.putInCharge(policy.Start())
	}
}

// putInCharge has a fresh instance of the pool's policy make the decisions.
func (p *pool) putInCharge(instance wire.Instance, err error) {
	if err != nil {
		p.faulted("init", err)
		return
	}
	p.advisor.use(instance)
	p.replan()
}

// faulted discards the instance. The fallback serves, under the last plan, until a fresh one has started.
func (p *pool) faulted(hook string, err error) {
	a := p.advisor
	fault := &PolicyError{Policy: a.name, Hook: hook, Err: err}
	p.policyFaults++
	p.lastFault = fault.Error()
	if p.engine.options.Strict && p.fault == nil {
		p.fault = fault
	}
	p.ticker.cancel()
	if err := a.stop(); err != nil {
		p.log.Debug("cannot close a faulted policy", "error", err)
	}
	next := "the fallback serves until a swap"
	if a.restarts < maxRestarts {
		a.restarts++
		next = fmt.Sprintf("the fallback serves until restart %d of %d", a.restarts, maxRestarts)
		p.schedule(&a.restart, restartDelay, func() { p.restartPolicy(a) })
	}
	p.log.Error("the policy faulted; "+next, "policy", a.name, "hook", hook, "cause", p.lastFault)
}

func (p *pool) restartPolicy(a *advisor) {
	var instance wire.Instance
	err := p.unlocked(func() (err error) {
		instance, err = a.policy.Start()
		return err
	})
	if !p.closed && p.advisor == a {
		p.putInCharge(instance, err)
	} else if err == nil || (errors.Is(err, ErrClosed) && instance != nil) {
		_ = instance.Close() // it never served
	}
}

// heard takes the result of a hook, and reports whether there is an answer to act on.
func (p *pool) heard(noted *note, decided bool, err error) bool {
	p.policyCalls++
	if err != nil {
		p.faulted(noted.hook.String(), err)
		noted.fault = p.lastFault
	}
	noted.decided = decided && err == nil
	return noted.decided
}

// snapshot fills in what a policy sees of the pool.
func (p *pool) snapshot(view *wire.Pool) *wire.Pool {
	now := p.readClock()
	_, zone := now.Zone()
	counts, limit := &p.pages.counts[OnDevice], p.info.Total
	if bytes := p.budget.limitBytes(); bytes != 0 {
		limit = min(limit, above(bytes, p.budget.charged))
	}
	*view = wire.Pool{
		Device: uint32(p.ordinal), Exclusive: p.engine.options.Exclusive, Paused: p.quiet.paused,
		Now: p.now, Wall: time.Duration(now.UnixNano()), Zone: time.Duration(zone) * time.Second,
		// Pages that only wait for queued work to be released count as released.
		Total: p.info.Total, Free: p.budget.cardFree() + counts.draining, Limit: limit,
		Held: counts.kept(), Cached: counts.cachedBytes(), Live: p.live,
		Host: p.host, HostHeld: p.pages.counts[OnHost].kept(), HostTotal: p.hostTotal,
		PeakLive: p.highestLive(), RecentLive: p.recentLive, RecentInUse: max(p.recentInUse, counts.inUse()),
		Allocations: p.allocations, Moves: p.moves, Refusals: p.refusals, Evicted: p.evicted, Restored: p.restored,
		Clients: p.accounts.clients.largest(view.Clients, p.sequence), Tags: p.accounts.tags.largest(view.Tags, p.sequence),
	}
	return view
}

func (r *request) question() wire.Request {
	return wire.Request{
		Size: r.Size, Missing: r.missing, Movable: r.movable, PageSize: r.arena.class.bytes(),
		Stream: r.lane.number, Client: r.account.client, Tag: r.account.tag, Evictable: r.Evictable,
	}
}

func (p *pool) askGrow(r *request) (wire.Growth, *note) {
	if !p.advisor.has(wire.HookGrow) {
		return wire.Growth{}, nil
	}
	x := &p.exchange
	x.request, x.growth = r.question(), wire.Growth{}
	noted := p.beginNote(wire.HookGrow)
	noted.shortage.Request = x.request
	if decided, err := p.advisor.instance.Grow(&x.pool, &x.request, &x.growth); p.heard(noted, decided, err) {
		noted.growth = x.growth
	}
	return noted.growth, noted
}

func (p *pool) askRecovery(r *request, lacks *shortfall) (wire.Recovery, *note) {
	if !p.advisor.has(wire.HookOOMRetry) {
		return plainRecovery(r), nil
	}
	x := &p.exchange
	x.recovery, x.shortage = wire.Recovery{}, wire.Shortage{
		Request: r.question(), Cause: lacks.cause, Attempt: r.refusals, Short: lacks.bytes,
		Draining: p.pages.counts[lacks.where].draining, Evictable: p.evictableBytes(), Waited: p.now - r.firstRefused,
		TriedCache: r.useCache, TriedWait: r.mayWait, TriedEvict: r.evictedNone, TriedHost: r.useHost,
	}
	if p.fences.eventless() {
		x.shortage.Draining += max(r.movable, 1)
	}
	if p.hostTotal != 0 {
		x.shortage.HostRoom = p.obtainable(OnHost)
	}
	noted := p.beginNote(wire.HookOOMRetry)
	noted.shortage = x.shortage
	decided, err := p.advisor.instance.OOMRetry(&x.pool, &x.shortage, &x.recovery)
	if decided && err == nil && x.recovery.Action > wire.Sleep {
		err = fmt.Errorf("unknown action %d", x.recovery.Action)
	}
	if !p.heard(noted, decided, err) {
		return plainRecovery(r), noted
	}
	noted.recovery = x.recovery
	return x.recovery, noted
}

// askEvict has the policy order runs. The result is nil if it has no opinion.
func (p *pool) askEvict(purpose wire.Purpose, runs []run, need uint64) ([]run, *note) {
	if !p.advisor.has(wire.HookEvict) || len(runs) == 0 {
		return nil, nil
	}
	x := &p.exchange
	noted := p.beginNote(wire.HookEvict)
	x.victims.Order = x.victims.Order[:0]
	x.eviction = wire.Eviction{Purpose: purpose, Need: need, Candidates: x.eviction.Candidates[:0]}
	for _, r := range runs[:min(len(runs), wire.MaxCandidates)] {
		c := wire.Candidate{Size: r.size(), Age: p.now - r.usedAt, Idle: p.now - r.usedAt, Born: r.used, Used: r.used, Busy: r.busy}
		if s := r.span; purpose == wire.ToHost || purpose == wire.ToDevice {
			c.Age, c.Born, c.Evictable = p.now-s.bornAt, s.born, r.region.arena.evictable
			c.Client, c.Tag = s.account.client, s.account.tag
		}
		x.eviction.Candidates = append(x.eviction.Candidates, c)
	}
	offered := len(x.eviction.Candidates)
	noted.purpose, noted.need, noted.offered = purpose, need, offered
	decided, err := p.advisor.instance.Evict(&x.pool, &x.eviction, &x.victims)
	var chosen []run
	if decided && err == nil {
		chosen, err = pick(runs[:offered], x.victims.Order)
	}
	if !p.heard(noted, decided, err) {
		return nil, noted
	}
	noted.chosen = len(chosen)
	copy(noted.firstChosen[:], x.victims.Order)
	return chosen, noted
}

func pick(offered []run, order []uint32) ([]run, error) {
	chosen := make([]run, 0, min(len(order), len(offered)))
	taken := make([]bool, len(offered))
	for _, i := range order {
		if uint64(i) >= uint64(len(offered)) {
			return nil, fmt.Errorf("victim %d was never offered: there were %d candidates", i, len(offered))
		}
		if taken[i] {
			return nil, fmt.Errorf("victim %d is named twice", i)
		}
		taken[i] = true
		chosen = append(chosen, offered[i])
	}
	return chosen, nil
}
