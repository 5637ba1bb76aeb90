package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/doctor"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

func init() { addCommand(groupOperate, newDoctorCommand()) }

type diagnosis struct {
	doctor.Machine
	doctor.Setup
	Sharing doctor.Sharing `json:"sharing"`
}

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show the driver, the cards, who holds their memory, and the settings in force",
		Long: `Show the driver, the cards, what each supports and who holds its memory, and the
settings in force with where each came from. It says whether programs can share a card
here, and whether an arbiter runs. It creates no CUDA context.

A machine without a GPU is no error: "usable" in the JSON says whether a pool can
run here. Settings that no pool would start with give exit code 2.`,
		Example: `  gpupolicy doctor
  gpupolicy doctor --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		found := diagnosis{Machine: doctor.ExamineMachine(), Setup: doctor.ExamineSetup(settings.Arguments{ControlByDefault: true})}
		found.Sharing = doctor.ExamineSharing(cmd.Context(), found.Machine)
		var err error
		if *asJSON {
			err = printJSON(cmd, found)
		} else {
			err = printDiagnosis(cmd.OutOrStdout(), found)
		}
		if err == nil && found.Problem != "" {
			return badInput(errors.New(found.Problem))
		}
		return err
	}
	return cmd
}

func printDiagnosis(out io.Writer, found diagnosis) error {
	table := newTable(out)
	// row writes a name and its finding, which may come from the driver or the environment.
	row := func(name string, cells ...string) {
		for i, cell := range cells {
			cells[i] = units.Plain(strings.Join(strings.Fields(cell), " "))
		}
		fmt.Fprintf(table, "  %s\t%s\n", units.Plain(name), strings.Join(cells, "\t"))
	}

	fmt.Fprintln(table, "Machine")
	describeMachine(row, found.Machine)
	for _, card := range found.Cards {
		fmt.Fprintf(table, "\n%s\n", units.Plain(cardTitle(card)))
		describeCard(row, card)
	}

	fmt.Fprintln(table, "\nSettings, and where each came from")
	for _, entry := range found.Settings {
		row(entry.Name, entry.Value, entry.From)
	}
	if found.Problem != "" {
		row("problem", found.Problem)
	}

	fmt.Fprintln(table, "\nUnder gpupolicy run")
	for _, entry := range found.Run.Settings {
		row(entry.Name, entry.Value, entry.From)
	}
	if found.Run.Libraries != "" {
		row("libraries", found.Run.Libraries)
	}
	for _, warning := range found.Run.Warnings {
		row("warning", warning)
	}

	fmt.Fprintln(table, "\nSharing a card")
	describeSharing(row, found.Sharing)

	if !found.Usable {
		fmt.Fprintln(table, "\nNo GPU here can hold a pool. These work without one: compare, replay, fit, test, new, build and check.")
	}
	return table.Flush()
}

func describeMachine(row func(string, ...string), m doctor.Machine) {
	row("CUDA", cmp.Or(m.Driver.CUDAProblem, m.Driver.CUDAVersion))
	if m.Driver.NVMLProblem != "" {
		row("NVML", m.Driver.NVMLProblem+", so reports cannot name other processes")
	} else {
		row("NVML", "driver "+m.Driver.Version)
	}
	host := fmt.Sprintf("%s, %s available", units.Size(m.Host.Total), units.Size(m.Host.Available))
	if m.Host.Limited {
		host += " (a cgroup sets the limit)"
	}
	row("host memory", cmp.Or(m.HostProblem, host))
}

func cardTitle(card doctor.Card) string {
	switch {
	case card.Device == nil:
		return fmt.Sprintf("Not visible to CUDA: %s (%d in nvidia-smi)", card.Name, *card.Index)
	case card.Index != nil && *card.Index != *card.Device:
		return fmt.Sprintf("gpu %d: %s (%d in nvidia-smi)", *card.Device, card.Name, *card.Index)
	}
	return fmt.Sprintf("gpu %d: %s", *card.Device, card.Name)
}

func describeCard(row func(string, ...string), card doctor.Card) {
	row("uuid", card.UUID)
	memory := units.Size(card.Total)
	if card.Free != nil {
		memory += fmt.Sprintf(", %s free", units.Size(*card.Free))
	}
	row("memory", memory)

	if can := card.Supports; can != nil {
		row("compute capability", can.Compute)
		row("virtual memory", yesOr(can.VirtualMemory, "no: a pool cannot run on this card"))
		row("host pages", yesOr(can.HostPages, "no: nothing can spill, be evicted or be paused"))
		if len(can.Peers) > 0 {
			row("peer access to", "gpu "+strings.Trim(fmt.Sprint(can.Peers), "[]"))
		}
	}

	for _, process := range card.Processes {
		name := cmp.Or(process.Name, "not visible from here")
		row("held", fmt.Sprintf("%s by pid %d (%s)", units.Size(process.Bytes), process.PID, name))
	}
	// Below this, the difference is the driver's own bookkeeping.
	const noticeable = 64 * units.MiB
	switch {
	case card.Unlisted >= noticeable:
		row("held", units.Size(card.Unlisted)+" by the driver, or by processes that are hidden from here")
	case card.Processes != nil && len(card.Processes) == 0:
		row("held", "by no process")
	}
	if card.Problem != "" {
		row("problem", card.Problem)
	}
}

func describeSharing(row func(string, ...string), s doctor.Sharing) {
	if s.Possible {
		row("possible", "yes")
	}
	for _, obstacle := range s.Obstacles {
		row("possible", "no: "+obstacle)
	}
	row("folder", s.Folder)
	if a := s.Arbiter; a != nil {
		row("arbiter", fmt.Sprintf("process %d, policy %s, members %d", a.PID, a.Policy, a.Members))
	} else {
		row("arbiter", cmp.Or(s.ArbiterProblem, "none runs; the first member starts one"))
	}
}

func yesOr(yes bool, otherwise string) string {
	if yes {
		return "yes"
	}
	return otherwise
}
