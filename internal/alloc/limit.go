package alloc

import (
	"cmp"
	"strconv"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

func (l Limit) check() error {
	if !(l.Share >= 0 && l.Share <= 1) { // written so as to catch NaN
		return invalid.Errorf("a limit's share is from 0 to 1, not %v", l.Share)
	}
	if l.Bytes == 0 {
		return nil
	}
	// A size given as a number meets the same rule, and gets the same hint, as one given as text.
	_, _, err := units.ParseLimit(strconv.FormatUint(l.Bytes, 10))
	return invalid.Input(err)
}

// SetLimit changes the cap on what one device's pool holds, or with AllDevices
// every pool's, present and future. A limit below what is live drops the cache
// and refuses growth; it never destroys data.
func (e *Engine) SetLimit(device int, limit Limit) error {
	if err := limit.check(); err != nil {
		return err
	}
	if device == AllDevices {
		e.poolsMu.Lock()
		e.limit = limit
		e.poolsMu.Unlock()
	}
	return e.eachPool(device, func(p *pool) error { return p.setLimit(operatorLayer, limit) })
}

// SetFrameworkLimit is SetLimit for a cap that the program's framework sets on one
// device, whose pool it opens. It and the operator's both hold.
func (e *Engine) SetFrameworkLimit(device int, limit Limit) error {
	if err := limit.check(); err != nil {
		return err
	}
	return e.withOpenPool(device, func(p *pool) error { return p.setLimit(frameworkLayer, limit) })
}

func (p *pool) setLimit(l layer, limit Limit) error {
	if p.budget.limits[l] = limit; p.device == nil {
		return nil
	}
	p.record(Step{Kind: StepLimit, Size: p.budget.poolLimit()})
	p.followLimits()
	return nil
}

// poolLimit is the lowest limit but the process's, which a recording has a step of its own for.
func (b *budget) poolLimit() uint64 {
	operator, framework := b.limitOf(operatorLayer), b.limitOf(frameworkLayer)
	return min(cmp.Or(operator, framework), cmp.Or(framework, operator))
}

func (p *pool) followLimits() {
	p.replan()
	p.enforcePlan()
	p.wakeSleepers()
}
