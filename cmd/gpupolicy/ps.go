package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/nvml"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
)

const shortestInterval = 100 * time.Millisecond

func init() { addCommand(groupOperate, newPsCommand()) }

func newPsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ps",
		Short: "List every pool on this machine, and who else holds each card",
		Long: `List this user's pools, or as root every user's, under the cards that they are on.

A card's bar shows what is live in pools, what they hold beyond that (spare), what
lies outside them (contexts, other libraries, other processes), and what is free.
A row with no policy is a process with no pool, as NVML reports it.

STATE is running, idle, waiting, offloaded or paused, with the time since the last GPU
work. Only a process with a gate shows as idle or offloaded.

On a shared card it names every member, other users' too, and says who has the card,
who waits, for how long and why.`,
		Example: `  gpupolicy ps
  gpupolicy ps --watch`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	watch := switchFlag(cmd, "watch", "w", "keep the list up to date; with --json, print one object a line")
	interval := cmd.Flags().Duration("interval", time.Second, "the `time` between updates of --watch")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case cmd.Flags().Changed("interval") && !*watch:
			return badInput(errors.New("--interval goes with --watch"))
		case *interval < shortestInterval:
			return badInput(fmt.Errorf("--interval %v is under the least, %v", *interval, shortestInterval))
		case *watch:
			return watchMachine(cmd, *interval, *asJSON)
		}
		machine, err := surveyMachine(cmd.Context())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(cmd, machine)
		}
		return printLines(cmd.OutOrStdout(), machine.lines(styleFor(cmd.OutOrStdout())))
	}
	return cmd
}

// A psMachine is what the pools, NVML and the arbiter say, joined by the cards' UUIDs.
type psMachine struct {
	Pools     []poolState `json:"pools"`
	Cards     []psCard    `json:"cards"`
	NVMLError string      `json:"nvml_error,omitempty"`
	// Arbiter is nil if none runs, or if it did not answer.
	Arbiter      *sharing.Report `json:"arbiter,omitempty"`
	ArbiterError string          `json:"arbiter_error,omitempty"`
}

type psCard struct {
	Index *int   `json:"nvml_index"` // as nvidia-smi counts; null when NVML does not tell of the card
	Name  string `json:"name"`
	UUID  string `json:"uuid"`
	Total uint64 `json:"total_bytes"`
	// Held is by all pools, and Live is the part of it with live data.
	Held    uint64           `json:"held_bytes"`
	Live    uint64           `json:"live_on_device_bytes"`
	Outside uint64           `json:"outside_bytes"`
	Others  []engine.Process `json:"others"`
}

func surveyMachine(ctx context.Context) (psMachine, error) {
	var report *sharing.Report
	var silence error
	var asking sync.WaitGroup // side by side, so that a stopped pool and a stopped arbiter cost one wait
	asking.Go(func() { report, silence = glanceAtArbiter(ctx) })
	outcomes, err := control.Survey(ctx, control.Folders())
	if asking.Wait(); err != nil {
		return psMachine{}, blameInput(err)
	}
	cards, err := nvml.Cards()
	machine := joinCards(statesOf(outcomes), cards, func(uuid string) []engine.Process {
		users, usersErr := nvml.Processes(uuid)
		err = cmp.Or(err, usersErr)
		return users
	})
	if err != nil {
		machine.NVMLError = err.Error()
	}
	if silence != nil {
		machine.ArbiterError = silence.Error()
	}
	machine.joinArbiter(report)
	return machine, nil
}

func joinCards(pools []poolState, cards []nvml.Card, usersOf func(uuid string) []engine.Process) psMachine {
	m := psMachine{Pools: pools, Cards: []psCard{}}
	cards = slices.DeleteFunc(cards, func(card nvml.Card) bool { return card.Total == 0 })
	for _, card := range cards {
		m.Cards = append(m.Cards, psCard{
			Index: &card.Index, Name: card.Name, UUID: card.UUID, Total: card.Total,
			Others: append([]engine.Process{}, usersOf(card.UUID)...),
		})
	}
	for _, pool := range pools {
		if pool.Status == nil {
			continue
		}
		for _, device := range pool.Devices {
			at := slices.IndexFunc(m.Cards, func(card psCard) bool { return card.UUID == device.UUID })
			if at < 0 {
				at = len(m.Cards)
				m.Cards = append(m.Cards, psCard{Name: device.Name, UUID: device.UUID, Total: device.Total, Others: []engine.Process{}})
			}
			card := &m.Cards[at]
			card.Held += device.Held
			card.Live += min(device.Live-device.Host, device.Held)
			card.Others = slices.DeleteFunc(card.Others, func(user engine.Process) bool { return user.PID == pool.PID })
		}
	}
	for i, card := range cards {
		used := card.Total - card.Free
		m.Cards[i].Outside = used - min(used, m.Cards[i].Held) // the two were read a moment apart
	}
	return m
}
