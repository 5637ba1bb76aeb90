package simgpu

import (
	"context"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// A Gate is the gpu.Gate of a Program. A call takes no time, so none is ever inside.
type Gate struct {
	program *Program // its card's mu guards all below

	keeper gpu.GateKeeper
	shut   bool
	passed uint64
	// kernelWaits is set while the program's next kernel waits, and callWaits while a caller of Enter does.
	kernelWaits, callWaits bool
	waited, waitedInAll    time.Duration // by the kernels that have got in: the longest, and the sum
	cancel                 func()        // of the timer that will tell the keeper
}

// Attach implements gpu.Gate.
func (g *Gate) Attach(keeper gpu.GateKeeper) {
	defer g.program.lock()()
	g.keeper = keeper
}

// Shut implements gpu.Gate, and always succeeds.
func (g *Gate) Shut(context.Context, time.Duration) bool {
	defer g.program.lock()()
	g.shut = true
	g.announce()
	return true
}

// Open implements gpu.Gate.
func (g *Gate) Open() {
	p := g.program
	defer p.lock()()
	g.endWait()
	if g.callWaits {
		g.passed++
	}
	if g.cancel != nil {
		g.cancel()
	}
	g.shut, g.callWaits, g.cancel = false, false, nil
	p.catchUp()
}

// Traffic implements gpu.Gate.
func (g *Gate) Traffic() gpu.Traffic {
	defer g.program.lock()()
	return gpu.Traffic{Passed: g.passed, Waiting: g.kernelWaits || g.callWaits}
}

// IsOpen reports whether a call would get in now.
func (g *Gate) IsOpen() bool {
	defer g.program.lock()()
	return !g.shut
}

// Enter is a call that is none of the program's kernels, such as one that comes before
// GPU.Work. If it reports false the call waits: advance the clock, and enter again.
func (g *Gate) Enter() bool {
	defer g.program.lock()()
	switch {
	case !g.shut:
		g.passed++
	case !g.callWaits:
		g.callWaits = true
		g.program.gpu.driver.clock.AfterFunc(0, g.tellKeeper)
	}
	return !g.shut
}

func (g *Gate) endWait() {
	if wait := g.waitSoFar(); g.kernelWaits {
		g.waited, g.waitedInAll = max(g.waited, wait), g.waitedInAll+wait
		g.kernelWaits, g.program.dueAt = false, g.program.now()
	}
}

// waitSoFar is that of the kernel at the gate, if there is one.
func (g *Gate) waitSoFar() time.Duration {
	if !g.kernelWaits {
		return 0
	}
	return g.program.now() - g.program.dueAt
}

// announce has the keeper told when the next kernel finds the gate shut. A timer
// does that, since the kernel may fall due inside a call that the engine makes under its lock.
func (g *Gate) announce() {
	p := g.program
	if !g.shut || len(p.jobs) == 0 || g.cancel != nil {
		return
	}
	g.cancel = p.gpu.driver.clock.AfterFunc(p.dueAt-p.now(), func() {
		unlock := p.lock()
		if !g.kernelWaits {
			g.cancel = nil // the program is held, and announces again once it is released
		}
		unlock()
		g.tellKeeper()
	})
}

func (g *Gate) tellKeeper() {
	unlock := g.program.lock()
	keeper, waits := g.keeper, g.kernelWaits || g.callWaits
	unlock()
	if keeper != nil && waits {
		keeper.Arrived()
	}
}
