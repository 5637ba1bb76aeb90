package replay

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

var teamSeeds = flag.Uint64("team-seeds", 20, "how many random teams to replay under each arbiter")

const (
	randomCardMiB    = 4096
	randomContextMiB = 128
	mostAlive        = 8
	// overheadMiB is what a process may take beyond its blocks: its context, and pages that are partly used.
	overheadMiB = randomContextMiB + 64
	// unusableMiB is the margin, the room that a newcomer asks for, and what is kept for exchanges.
	unusableMiB = 512 + 768 + 512
)

// A randomTeam writes a scenario that breaks no rule, and never asks for more than card and host budget have together.
type randomTeam struct {
	*rand.Rand
	steps   []string
	alive   []*randomProcess
	roomMiB int
}

type randomProcess struct {
	name   string
	blocks []randomBlock
	// The arbiter keeps a place for a process's recent peak, so what is under the peak is no room for others.
	liveMiB, peakMiB int
}

type randomBlock struct {
	name string
	mib  int
}

func (r *randomTeam) pick(choices ...string) string { return choices[r.IntN(len(choices))] }

func (r *randomTeam) add(format string, args ...any) {
	r.steps = append(r.steps, fmt.Sprintf(format, args...))
}

func randomTeamSteps(seed uint64, arbiter string) string {
	r := &randomTeam{Rand: rand.New(rand.NewPCG(seed, 1))}
	hostMiB := 32 * 1024
	if arbiter != Fallback && r.IntN(2) == 0 {
		hostMiB = 4096
		arbiter += " max_host=4GiB"
	}
	r.roomMiB = randomCardMiB + hostMiB - unusableMiB
	r.add("device %dMiB;context %dMiB;share %s", randomCardMiB, randomContextMiB, arbiter)
	for i := range 80 {
		if len(r.alive) == 0 || (r.IntN(8) == 0 && len(r.alive) < mostAlive && r.roomMiB >= overheadMiB) {
			r.start(fmt.Sprint("p", i))
		} else {
			r.step(r.alive[r.IntN(len(r.alive))], fmt.Sprint("b", i))
		}
	}
	for _, p := range r.alive {
		r.add("process %s;join", p.name)
	}
	return strings.Join(r.steps, ";")
}

func (r *randomTeam) start(name string) {
	r.alive, r.roomMiB = append(r.alive, &randomProcess{name: name}), r.roomMiB-overheadMiB
	r.add("process %s priority=%s %s %s", name, r.pick("0", "0", "0", "1", "-1"), r.pick("", "", "", "guarantee=200MiB"), r.pick("", "", "job=j"))
	if r.IntN(5) == 0 {
		r.add("policy spill offload_after=6s")
	}
}

func (r *randomTeam) step(p *randomProcess, newBlock string) {
	r.add("process %s", p.name)
	switch choice := r.IntN(40); {
	case choice < 13:
		mib := []int{1, 20, 300, 700, 1500}[r.IntN(5)]
		taken := mib + 32 // a block may straddle a page at either end
		if growth := max(p.liveMiB+taken-p.peakMiB, 0); growth <= r.roomMiB {
			p.blocks = append(p.blocks, randomBlock{newBlock, taken})
			p.liveMiB, p.peakMiB, r.roomMiB = p.liveMiB+taken, p.peakMiB+growth, r.roomMiB-growth
			r.add("alloc %s %dMiB stream=%d", newBlock, mib, r.IntN(2))
		}
	case choice < 18 && len(p.blocks) > 0:
		at := r.IntN(len(p.blocks))
		r.add("free %s busy=%s", p.blocks[at].name, r.pick("0s", "0s", "30ms"))
		p.liveMiB -= p.blocks[at].mib
		p.blocks = slices.Delete(p.blocks, at, at+1)
	case choice < 28:
		r.add("work %s kernel=%s", r.pick("1ms", "2s", "20s"), r.pick("1ms", "1ms", "300ms", "5s"))
	case choice < 39:
		r.add("%s", r.pick("sleep 10ms", "sleep 500ms", "sleep 3s", "sleep 20s", "join"))
	default:
		r.add("exit")
		r.roomMiB += overheadMiB + p.peakMiB
		r.alive = slices.DeleteFunc(r.alive, func(other *randomProcess) bool { return other == p })
	}
}

// overdrawn says how the card is given out beyond what it has, or is empty.
func overdrawn(g *team) string {
	usage, status := g.sim.gpu.Usage(), g.arbiter.Status()
	if usage.Overdrafts > 0 {
		return "the driver was asked for more than it had"
	}
	var granted uint64
	for _, card := range status.Cards {
		for _, m := range card.Members {
			granted += m.Granted
		}
	}
	if granted > g.result.Total {
		return units.Size(granted) + " of the card is granted"
	}
	return ""
}

// A Test fails at an unsafe act, at a refusal, and at a join that never ends. It warns of a context that found no room.
func TestRandomTeamsAreSafeAndAllGetOn(t *testing.T) {
	skipLongReplay(t)
	for _, arbiter := range []string{"fairshare", Fallback} {
		for seed := range *teamSeeds {
			t.Run(fmt.Sprintf("%s/seed=%d", arbiter, seed), func(t *testing.T) {
				steps := randomTeamSteps(seed, arbiter)
				tr, reported := scenario(t, steps), false
				options := Options{Cast: must(library.Cast(tr, trace.Choice{}, true))(t), Test: true, audit: func(g *team) {
					if problem := overdrawn(g); problem != "" && !reported {
						reported = true
						t.Errorf("%s, at %v: %s", g.place(), g.clock.Elapsed(), problem)
					}
				}}
				if result, err := Run(t.Context(), tr, options); err != nil {
					t.Error(err)
				} else if problems := append(result.Failures, result.Warnings...); problems != nil {
					t.Error(strings.Join(problems, "\n"))
				}
				if t.Failed() {
					t.Logf("the scenario of seed %d: %s", seed, steps)
				}
			})
		}
	}
}
