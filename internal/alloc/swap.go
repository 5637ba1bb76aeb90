package alloc

import (
	"context"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A successor is a policy that has started for one pool, and is not in charge yet.
type successor struct {
	pool    *pool
	advisor *advisor
	plan    wire.Plan
	decided bool
}

// Swap puts every pool, present and future, under another policy, or with nil
// under the plain fallback. The policy starts and makes its plans aside, while
// allocation goes on. If any of that fails, the old one stays in charge.
func (e *Engine) Swap(ctx context.Context, policy Policy) error {
	e.policyMu.Lock()
	defer e.policyMu.Unlock()
	var pools []*pool
	err := e.eachOpen(AllDevices, func(p *pool) error {
		pools = append(pools, p)
		return nil
	})
	if err != nil {
		return err
	}
	if len(pools) == 0 {
		pools = append(pools, nil) // to learn now whether the policy starts at all
	}
	var successors []*successor
	defer func() {
		// By now these are the old advisors, or new ones that never served.
		for _, s := range successors {
			if err := s.advisor.stop(); err != nil {
				e.log.Debug("cannot close a policy", "error", err)
			}
		}
	}()
	for _, p := range pools {
		s := &successor{pool: p, advisor: newAdvisor(policy)}
		successors = append(successors, s)
		if err := s.start(); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	e.policy = policy
	for _, s := range successors {
		if s.pool != nil {
			s.takeOver()
		}
	}
	return nil
}

func (s *successor) start() error {
	a := s.advisor
	if a.policy == nil {
		return nil
	}
	instance, err := a.policy.Start()
	if err != nil {
		return &PolicyError{Policy: a.name, Hook: "init", Err: err}
	}
	if a.use(instance); s.pool == nil || !a.has(wire.HookReserve) {
		return nil
	}
	var view wire.Pool
	s.pool.mu.Lock()
	s.pool.snapshot(&view)
	s.pool.mu.Unlock()
	if s.plan, s.decided, err = askReserve(instance, &view); err != nil {
		return &PolicyError{Policy: a.name, Hook: wire.HookReserve.String(), Err: err}
	}
	return nil
}

// takeOver trades places with the pool's advisor.
func (s *successor) takeOver() {
	p := s.pool
	p.mu.Lock()
	defer p.unlock()
	p.advisor.restart.cancel()
	p.ticker.cancel()
	p.advisor, s.advisor = s.advisor, p.advisor
	p.restoreDue, p.restoreBelow, p.fault = 0, 0, nil
	p.record(Step{Kind: StepSwap})
	noted := p.beginNote(wire.HookReserve)
	if p.advisor.has(wire.HookReserve) {
		p.heard(noted, s.decided, nil)
	}
	p.adopt(s.plan, noted)
	p.enforcePlan()
	p.conclude(noted, "swapped in "+p.advisor.name)
}
