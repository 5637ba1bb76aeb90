// Package arbiter decides who has the cards that programs share. It knows no sockets
// and no driver: package sharing serves it to processes, and a replay runs it in virtual time.
//
// Each member tells it a Demand for each of its cards. After any change it:
//  1. Describes the machine to its policy, or to the plain fallback (question.go).
//  2. Checks the answer, which gives each seat its goals (goals.go).
//  3. Hands out as much of those as others have really given up (ledger.go).
package arbiter

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// Options configure an Arbiter. Clock and HostTotal are required.
type Options struct {
	// Policy must have the arbitrate hook. With none, the plain fallback decides.
	Policy    alloc.Policy
	Clock     alloc.Clock
	HostTotal uint64
	Caps      Caps
	Logger    hclog.Logger
}

// An Arbiter is safe from any goroutine.
type Arbiter struct {
	options Options
	started time.Time

	mu      sync.Mutex // guards what follows, and every Member, seat and card
	closed  bool
	now     time.Duration // since started, as of the last call
	advisor advisor
	jobs    []*job // in the order in which they came
	cards   []*card
	serial  uint64  // numbers processes and jobs
	seats   []*seat // those of the question in hand, in its order

	question  wire.Machine
	allotment wire.Allotment

	due      bool   // a decision is on its way
	stopNext func() // of the timer for the next one that no change prompts
	counters Counters
}

var errClosed = errors.New("the arbiter has ended")

// New starts the policy. An error that is the policy's fault matches invalid.Err or is an *alloc.PolicyError.
func New(options Options) (*Arbiter, error) {
	if options.Logger == nil {
		options.Logger = hclog.NewNullLogger()
	}
	a := &Arbiter{options: options, started: options.Clock.Now(), stopNext: func() {}}
	return a, a.Swap(options.Policy)
}

// Close ends the policy's instance. No order is sent afterwards.
func (a *Arbiter) Close() {
	defer a.lock()()
	a.closed = true
	a.stopNext()
	a.advisor.stop()
}

func (a *Arbiter) lock() (unlock func()) {
	a.mu.Lock()
	a.now = a.options.Clock.Now().Sub(a.started)
	return a.mu.Unlock
}

// decideSoon lets the changes that come together share one decision.
func (a *Arbiter) decideSoon() {
	if !a.due {
		a.due = true
		a.options.Clock.AfterFunc(0, a.decide)
	}
}

const shortestNext = 10 * time.Millisecond

func (a *Arbiter) decide() {
	defer a.lock()()
	a.due = false
	a.stopNext()
	a.cards = slices.DeleteFunc(a.cards, func(c *card) bool { return len(c.seats) == 0 })
	if a.closed || len(a.cards) == 0 {
		return
	}
	a.counters.Decisions++
	a.describe()
	if !a.askPolicy() {
		plainAllotment(&a.question, &a.allotment)
	}
	a.setGoals()
	a.handOut()

	next := a.nextDeadline()
	if wish := a.allotment.Next; wish > 0 && (next == 0 || wish < next) {
		next = wish
	}
	if next > 0 {
		a.stopNext = a.options.Clock.AfterFunc(max(next, shortestNext), a.decide)
	}
}

// above is a - b, or zero.
func above(a, b uint64) uint64 { return a - min(a, b) }
