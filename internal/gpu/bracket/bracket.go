// Package bracket is the gate of a program that is not interposed, and brackets
// its own GPU work with Enter and Leave.
package bracket

import (
	"context"
	"sync"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// A Gate is a gpu.Gate. The zero value is open.
//
// It counts calls, not threads, so it cannot tell a nested Enter from another's.
// One that meets a pending Shut waits until that has run out of patience.
type Gate struct {
	mu              sync.Mutex
	keeper          gpu.GateKeeper
	inside, waiting int
	passed          uint64
	opened          chan struct{} // closed by Open; nil while the gate is open
	emptied         chan struct{} // closed by the last Leave; nil unless a Shut has waited for that
}

var _ gpu.Gate = (*Gate)(nil)

// Enter waits until the gate is open. It never gives up, since the caller might then go
// on without its work. The end of ctx is an interrupt, which has the keeper open the gate soon.
func (g *Gate) Enter(ctx context.Context) {
	g.mu.Lock()
	opened, keeper := g.opened, g.keeper
	if opened == nil {
		g.inside++
		g.mu.Unlock()
		return
	}
	g.waiting++
	g.mu.Unlock()

	keeper.Arrived()
	select {
	case <-opened:
	case <-ctx.Done():
		if g.stillShut(opened) {
			keeper.Interrupted()
		}
		<-opened
	}
}

// stillShut keeps a call that has been let in from interrupting a later shutting.
func (g *Gate) stillShut(opened chan struct{}) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.opened == opened
}

// Leave undoes one Enter, from any goroutine.
func (g *Gate) Leave() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inside == 0 {
		return invalid.Errorf("nothing has entered the gate, so nothing can leave it")
	}
	g.inside--
	g.passed++ // not at Enter, since the work is submitted after that
	if g.inside == 0 && g.emptied != nil {
		close(g.emptied)
		g.emptied = nil
	}
	return nil
}

// Attach names who hears of the calls that wait.
func (g *Gate) Attach(keeper gpu.GateKeeper) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.keeper = keeper
}

// Shut stops new calls from entering, and reports whether those inside left in time.
func (g *Gate) Shut(ctx context.Context, patience time.Duration) bool {
	g.mu.Lock()
	if g.opened == nil {
		g.opened = make(chan struct{})
	}
	if g.inside == 0 {
		g.mu.Unlock()
		return true
	}
	emptied := make(chan struct{})
	g.emptied = emptied
	g.mu.Unlock()

	deadline := time.NewTimer(patience)
	defer deadline.Stop()
	select {
	case <-emptied:
		return true
	case <-deadline.C:
	case <-ctx.Done():
	}
	return false
}

// Open counts the calls that wait as inside at once, so that no Shut can overtake them.
func (g *Gate) Open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
	}
	g.inside += g.waiting
	g.waiting, g.opened, g.emptied = 0, nil, nil
}

// Traffic is what has come to the gate.
func (g *Gate) Traffic() gpu.Traffic {
	g.mu.Lock()
	defer g.mu.Unlock()
	return gpu.Traffic{Passed: g.passed, Inside: g.inside > 0, Waiting: g.waiting > 0}
}
