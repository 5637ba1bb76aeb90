package replay

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/arbiter"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// A team plays a scenario whose processes share a card. It hands each step to the player of
// its process (member.go), lets time pass for all (teamtime.go), and keeps their figures (observe.go, sharing.go).
//
// Members and arbiter act on the timers of one virtual clock, in one goroutine.
type team struct {
	// player takes the steps that are the whole scenario's. It has no engine, and its card is no process's.
	player
	sim     *simCard
	arbiter *arbiter.Arbiter

	members []*member // by index in Trace.Processes, as far as they have started
	alive   []*member
	current *member
	seen    cardSighting
	// effects counts those of the lull, so that a wait can tell when to look again.
	effects    uint64
	standstill standstill
	abort      context.CancelCauseFunc // of ctx
}

func runTeam(ctx context.Context, t *trace.Trace, options Options) (*Result, error) {
	if options.CUDA != nil || options.Verify {
		return nil, invalid.Errorf("%s: a scenario that shares a card runs only on the simulator: leave out --device cuda and --verify", t.Place(t.ArbiterLine))
	}
	result := &Result{Policy: Fallback, Settings: options.Cast.Settings, Sharing: &Sharing{}}
	if options.Cast.Arbiter != nil {
		result.Policy = options.Cast.Arbiter.Name()
	}
	sim, err := openSim(t, options, result)
	if err != nil {
		return nil, err
	}
	if options.Timeline {
		result.History = newHistory(t.Duration)
	}
	if options.Logger == nil {
		options.Logger = hclog.NewNullLogger()
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	g := &team{player: player{Options: options, ctx: ctx, trace: t, card: sim, result: result}, sim: sim, abort: abort}
	g.clock = &sleepClock{Clock: sim.clock(), totals: func() (none engine.Totals) { return none }, lull: &lull{onEffect: g.observe}}
	g.arbiter, err = arbiter.New(arbiter.Options{
		Policy: options.Cast.Arbiter, Clock: g.clock, HostTotal: SimulatedCard(t, 0).HostMemory, Logger: options.Logger.Named("arbiter"),
	})
	if err == nil {
		err = t.Walk(g.playStep)
	}
	if err == nil || errors.Is(err, errStop) {
		g.sumUp()
		err = nil
	}
	if closeErr := g.close(); err == nil {
		err = closeErr
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (g *team) playStep(step *trace.Step) error {
	if g.line = step.Line; g.played%progressSteps == 0 {
		if err := g.report(g.ctx, g.played, g.trace.Steps); err != nil {
			return err
		}
	}
	g.played, g.standstill.effects = g.played+1, 0
	err := g.dispatch(step)
	if errors.Is(context.Cause(g.ctx), errStandstill) {
		err = errStandstill
	}
	for _, m := range g.alive {
		if unsafe := m.card.afterStep(); unsafe != nil {
			err = fmt.Errorf("in process %s, %w", units.Plain(m.Name), unsafe)
			break
		}
	}
	if g.clock.noteEffect(); err != nil {
		return fmt.Errorf("%s: %w", g.place(), err)
	}
	return nil
}

func (g *team) dispatch(step *trace.Step) error {
	switch step.Kind {
	case trace.Sleep:
		return g.passUntil(g.clock.Elapsed()+step.Duration, nil)
	case trace.Outside:
		return g.setOutside(step.Size)
	case trace.SwapArbiter:
		return g.swapArbiter(*step.Policy)
	case trace.Switch:
		if int(step.Block) == len(g.members) {
			return g.start(g.trace.Processes[step.Block], g.Cast.Members[step.Block])
		}
		g.current = g.members[step.Block]
		return nil
	case trace.Join:
		return g.await(func() bool { return g.current.progress().Left == 0 })
	case trace.Exit:
		g.kill(g.current)
		return nil
	default:
		return g.current.take(step)
	}
}

func (g *team) swapArbiter(choice trace.Choice) error {
	if g.Cast.SwapArbiter == nil {
		return nil
	}
	policy, err := g.Cast.SwapArbiter(choice)
	if err != nil {
		return err
	}
	if err = g.arbiter.Swap(policy); errors.As(err, new(*engine.PolicyError)) {
		return g.mishap(err)
	}
	g.result.ArbiterSwaps++
	return err
}

// close ends the processes that are left, with any work that they have, and checks that they leave nothing behind.
func (g *team) close() error {
	g.arbiter.Close()
	for _, m := range g.alive {
		m.program.Hold()
	}
	var errs []error
	for _, m := range g.alive {
		errs = append(errs, m.engine.Close(), m.card.close())
	}
	return errors.Join(errs...)
}
