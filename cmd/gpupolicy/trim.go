package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
)

func init() { addCommand(groupOperate, newTrimCommand()) }

func newTrimCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trim PID",
		Short: "Give a running process's cached memory back to the card",
		Long: `Give a running process's cached memory back to the card.

Live data stays, until 'gpupolicy pause' moves it. The floor of a policy that
preallocates, such as fraction, stays too: swap that one for lazyinit instead.`,
		Example: `  gpupolicy trim 4242
  gpupolicy trim --all`,
	}
	steer := newSteering(cmd, "", cobra.NoFileCompletions)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		pools, err := steer.pools(args)
		if err != nil {
			return err
		}
		return steer.apply(pools, func(pool control.Endpoint) (control.Status, error) {
			return pool.Trim(cmd.Context())
		}, describeTrim)
	}
	return cmd
}

func describeTrim(pid int, device control.Device) string {
	text := "trimmed; " + heldAndLive(device)
	if device.Cached > 0 {
		text += fmt.Sprintf("; %s is still cached (the floor of %s, a graph's memory, or freed since)", units.Size(device.Cached), device.Policy)
	}
	return text + liveThatStays(pid, device)
}

func liveThatStays(pid int, device control.Device) string {
	stays := device.Live - min(device.Live, device.Host)
	text := fmt.Sprintf("; %s of live data stays on the card", units.Size(stays))
	switch {
	case stays == 0:
		return ""
	case !device.Gated:
		return text + ": with no gate only the program can move it, and `gpupolicy run` gives a program one"
	case device.Anchored >= stays:
		return text + ": it is anchored"
	case device.Anchored > 0:
		text += fmt.Sprintf(", %s of it anchored", units.Size(device.Anchored))
	}
	return text + fmt.Sprintf(": `gpupolicy pause %d` moves data to the host, and so does a lower limit under spill", pid)
}
