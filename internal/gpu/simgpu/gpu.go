package simgpu

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// keptViolations bounds memory: the first few say what went wrong, the rest follow from them.
const keptViolations = 8

// A GPU is one card as the program and its neighbours see it. It may be used
// before the card is opened and after it is closed, from any goroutine.
type GPU struct {
	driver  *Driver
	ordinal int
	card    Card

	mu         *sync.Mutex // the driver's; guards all below
	board      *board
	killed     bool
	used       InUse
	calls      [callKinds]int
	driverTime time.Duration
	timed      bool // see TimePages
	fault      func(Call) error
	violations []error
	lastHandle uint64 // of pages and events, which are never reused
	peers      []*GPU // the other cards that can reach this one's pages

	pages    map[gpu.Page]*page
	mappings map[gpu.Ptr]*mapping // under the address of each granule

	streams     map[gpu.Stream]*stream
	copier      *stream
	streamsMade int
	timeline    timeline
	events      map[gpu.Event]mark
	capturing   []*stream

	program *Program // nil unless someone has asked for it
}

// InUse is what the process has from a card. All is zero when nothing has leaked.
type InUse struct {
	DeviceBytes, HostBytes uint64 // in pages
	Pages, Mappings        int
	Events, Marks          int
	Ranges                 int // of reserved addresses
	Opens                  int // Devices not yet closed
}

func newGPU(d *Driver, ordinal int, card Card, on *board) *GPU {
	g := &GPU{
		driver: d, ordinal: ordinal, card: card, mu: d.mu, board: on,
		timeline: timeline{batch: 1},
		pages:    map[gpu.Page]*page{},
		mappings: map[gpu.Ptr]*mapping{},
		streams:  map[gpu.Stream]*stream{},
		events:   map[gpu.Event]mark{},
	}
	g.copier = g.newStream("the copy stream")
	on.users = append(on.users, g)
	return g
}

// InUse reports what the process has from the card.
func (g *GPU) InUse() InUse {
	g.mu.Lock()
	defer g.mu.Unlock()
	used := g.used
	used.Pages, used.Events = len(g.pages), len(g.events)
	return used
}

// Context is what the process's context takes from the card: zero unless it is open.
func (g *GPU) Context() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.context()
}

// SetOutside has processes that are not simulated hold this much in all. It fails, with
// gpu.ErrDriverFull, if the card cannot give it to them.
func (g *GPU) SetOutside(bytes uint64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if room := g.free() + g.board.outside; bytes > room {
		return fmt.Errorf("others want %s, but this process leaves them %s: %w",
			units.Size(bytes), units.Size(room), gpu.ErrDriverFull)
	}
	g.board.outside = bytes
	return nil
}

// Err reports the first few violations: what would have faulted, corrupted data
// or broken a capture on a real card, and calls that break Device's contract.
func (g *GPU) Err() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.program.catchUp()
	return errors.Join(g.violations...)
}

func (g *GPU) context() uint64 {
	if g.used.Opens == 0 {
		return 0
	}
	return g.card.Context
}

func (g *GPU) free() uint64 {
	return g.card.Total - g.board.usage().onCard()
}

// violate notes a violation.
func (g *GPU) violate(format string, args ...any) {
	if len(g.violations) < keptViolations && !g.killed {
		g.violations = append(g.violations,
			fmt.Errorf("simulated gpu %d at %v: %s", g.ordinal, g.driver.clock.Elapsed(), fmt.Sprintf(format, args...)))
	}
}

// refuse notes a violation that a real driver answers with an error.
func (g *GPU) refuse(format string, args ...any) error {
	g.violate(format, args...)
	return fmt.Errorf(format, args...)
}
