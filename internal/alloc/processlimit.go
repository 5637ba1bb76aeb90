package alloc

import (
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// This file has the limit on the whole process. The pool gets what the rest of the process leaves of it.

const (
	// Nobody asks the pool before a kernel is loaded or a library starts, and live data cannot be
	// dropped to make up for it. So firstRoom is kept free beside a new context. It shrinks as
	// the rest grows into it, down to lastRoom. Neither is more than an eighth of the limit.
	firstRoom = 256 * units.MiB
	lastRoom  = 64 * units.MiB

	// Asking NVML takes 350 µs and asking for the card's free memory 6. So NVML is asked once
	// that has changed by remeasureBytes behind the pool's back, and else after remeasureTime.
	remeasureBytes = lastRoom / 4
	remeasureTime  = time.Second
	// busyRestLook is how often the pool looks at the card while the program is at work.
	busyRestLook = 50 * time.Millisecond

	// unmeasuredContext stands in for a context that nobody saw made. An H100's takes 526 MiB before any kernel is loaded.
	unmeasuredContext = units.GiB
	// mostGuessedGrowth bounds what a hidden process can be blamed for, since the growth may be a neighbour's.
	mostGuessedGrowth = 512 * units.MiB
)

// A processRest is what the process has on the card beside held and charged memory:
// its context, and what other libraries take. The pool's lock guards it.
type processRest struct {
	bytes     uint64
	estimated bool
	// least is the lowest that bytes has been with nothing charged: the context, or little more.
	least    uint64
	measured bool
	// replayed stands in for bytes and the room together, where a recording gives them.
	replayed uint64

	// The last measuring.
	at      time.Duration
	outside uint64
	// guessedGrowth adds up what appeared on the card while the program was at work.
	guessedGrowth uint64

	activity uint64 // a count that grows while the program works
	activeAt time.Duration
	look     timer
	planned  uint64 // what was set aside when the policy last planned
	recorded [2]uint64
}

func (b *budget) processLimit() uint64 {
	return units.LimitBytes(b.limits[processLayer].Bytes, b.limits[processLayer].Share, b.info.Total)
}

// setAside is the part of a process limit that is not the pool's: the rest, and room for that to grow.
func (b *budget) setAside(limit uint64) uint64 {
	r := &b.rest
	if r.replayed != 0 {
		return r.replayed
	}
	room := max(lastRoom, above(firstRoom, above(r.bytes, r.least)))
	return r.bytes + min(room, limit/8)
}

// leftOfProcessLimit is the process layer's cap on held and charged memory. It is never zero, which would mean none.
func (b *budget) leftOfProcessLimit() uint64 {
	limit := b.processLimit()
	if limit == 0 {
		return 0
	}
	return max(above(limit, b.setAside(limit))/smallPage*smallPage, 1)
}

// processBytes is the process as nvidia-smi counts it, or zero where no limit has it measured.
func (b *budget) processBytes() uint64 {
	if b.processLimit() == 0 {
		return 0
	}
	return b.pages.counts[OnDevice].held + b.charged + b.rest.bytes
}

// SetProcessLimit caps all that the process has on one device, or with AllDevices on each, present and future.
// The caller decides who may raise it. A recording gives setAside, which then stands in for any measuring; others give 0.
func (e *Engine) SetProcessLimit(device int, limit Limit, setAside uint64) error {
	if err := limit.check(); err != nil {
		return err
	}
	if device == AllDevices {
		e.poolsMu.Lock()
		e.processLimit = limit
		e.poolsMu.Unlock()
	}
	return e.eachPool(device, func(p *pool) error {
		p.budget.limits[processLayer], p.budget.rest.replayed = limit, setAside
		if p.device != nil {
			p.startProcessLimit()
			p.followLimits()
		}
		return nil
	})
}

// MeasureProcess opens a device's pool, and brings what its process limit leaves up to date.
func (e *Engine) MeasureProcess(device int) error {
	return e.withOpenPool(device, func(p *pool) error {
		p.catchUp()
		return nil
	})
}

// startProcessLimit is for an open pool whose process limit is new, or gone.
func (p *pool) startProcessLimit() {
	r := &p.budget.rest
	r.look.cancel()
	if limit := p.budget.processLimit(); limit != 0 && r.replayed == 0 {
		p.readClock()
		r.measured = r.measured && r.recorded[0] != 0 // what happened with no limit went unwatched
		r.at = -remeasureTime
		p.followRest()
		r.planned = p.budget.setAside(limit)
		p.schedule(&r.look, busyRestLook, p.lookAtRest)
	}
	p.recordProcessLimit()
}

// lookAtRest notices growth while every request is served from the cache, or there is none.
func (p *pool) lookAtRest() {
	r := &p.budget.rest
	p.catchUp()
	if now := p.budget.setAside(p.budget.processLimit()); now != r.planned {
		r.planned = now
		p.followLimits()
	}
	next := remeasureTime
	if p.atWorkLately() {
		next = busyRestLook
	}
	p.schedule(&r.look, next, p.lookAtRest)
}

// atWorkLately reports whether the program has allocated, or passed the gate, of late.
func (p *pool) atWorkLately() bool {
	r, activity := &p.budget.rest, p.allocations+p.refusals
	if p.gated() {
		activity += p.engine.gate.Traffic().Passed
	}
	if activity != r.activity {
		r.activity, r.activeAt = activity, p.now
	}
	return p.now-r.activeAt <= 2*remeasureTime
}

// followRest measures the rest again if it may have changed. Only slow paths call it.
func (p *pool) followRest() {
	b, r := &p.budget, &p.budget.rest
	// A move makes and releases pages without the lock, so the driver's figures and the pool's differ meanwhile.
	if b.limits[processLayer] == (Limit{}) || r.replayed != 0 || p.mover.busy() {
		return
	}
	if b.cardFree(); apart(b.outside, r.outside) < remeasureBytes && p.now-r.at < remeasureTime {
		return
	}
	held := p.pages.counts[OnDevice].held
	whole, seen := p.processMemory()
	if seen = seen && whole >= held; seen {
		r.bytes = above(whole, held+b.charged)
	} else {
		r.bytes = p.estimateRest()
	}
	switch {
	case !r.measured || (b.charged == 0 && r.bytes < r.least):
		r.least = r.bytes
	case b.charged > 0: // a charge comes before its memory, and must not be taken out of the context meanwhile
		r.bytes = max(r.bytes, r.least)
	}
	r.measured, r.estimated, r.at, r.outside = true, !seen, p.now, b.outside
	p.recordProcessLimit()
}

func (p *pool) processMemory() (bytes uint64, seen bool) {
	if meter, can := p.device.(gpu.Meter); can {
		return meter.ProcessMemory()
	}
	processes, _ := p.device.Processes() // with no list, the process is hidden
	if self := slices.IndexFunc(processes, func(pr Process) bool { return pr.Self }); self >= 0 {
		return processes[self].Bytes, true
	}
	return 0, false
}

// estimateRest is for a process that NVML hides. Its growth cannot be told from a neighbour's, so what appears
// on the card while it works counts as its own, within a bound. It cannot have more than all that is outside the pool.
func (p *pool) estimateRest() uint64 {
	r, outside, context := &p.budget.rest, p.budget.outside, uint64(unmeasuredContext)
	if meter, can := p.device.(gpu.Meter); can {
		if bytes, measured := meter.ContextMemory(); measured {
			context = bytes
		}
	}
	if r.measured && !r.estimated { // it could be seen until now
		r.guessedGrowth = above(r.bytes, context)
	}
	if p.atWorkLately() && r.measured {
		r.guessedGrowth = max(r.guessedGrowth, min(r.guessedGrowth+above(outside, r.outside), mostGuessedGrowth))
	}
	if p.budget.charged == 0 {
		r.guessedGrowth = min(r.guessedGrowth, above(outside, context))
	}
	return min(context+r.guessedGrowth, outside)
}

func (p *pool) recordProcessLimit() {
	var now [2]uint64
	if limit := p.budget.processLimit(); limit != 0 {
		now = [2]uint64{limit, p.budget.setAside(limit)}
	}
	if r := &p.budget.rest; now != r.recorded {
		r.recorded = now
		p.record(Step{Kind: StepProcessLimit, Size: now[0], SetAside: now[1]})
	}
}
