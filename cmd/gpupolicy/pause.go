package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
)

func init() {
	addCommand(groupOperate, moveCommand(control.Endpoint.Pause, "paused", &cobra.Command{
		Use:   "pause PID",
		Short: "Move a running process's live data to the host, and hold its GPU work",
		Long: `Move a running process's live data to the host, and hold its GPU work until
'gpupolicy resume'. It needs a gate, as under 'gpupolicy run'. Its context stays on the card.

With --tag only those blocks move, and the process goes on, reading them from the host.
If something cannot leave, the command says how much and why, and exits with 1.`,
		Example: `  gpupolicy pause 4242
  gpupolicy pause 4242 --tag kv-cache`,
	}))
	addCommand(groupOperate, moveCommand(control.Endpoint.Resume, "resumed", &cobra.Command{
		Use:   "resume PID",
		Short: "Bring a paused process's data back to the card, and let it go on",
		Long: `Bring a paused process's data back to the card, and let it go on.

What finds no room stays usable on the host. The command then says how much and exits
with 1, and the process goes on all the same. Resume again once there is room.`,
		Example: `  gpupolicy resume 4242
  gpupolicy resume --all`,
	}))
}

func moveCommand(move func(control.Endpoint, context.Context, string) (control.Status, error), done string, cmd *cobra.Command) *cobra.Command {
	steer := newSteering(cmd, "", cobra.NoFileCompletions)
	steer.unused = "not " + done
	tag := cmd.Flags().String("tag", "", "only the blocks with this `tag`")
	completeFlag(cmd, "tag", cobra.NoFileCompletions)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *tag == "" && cmd.Flags().Changed("tag") { // a script's unset variable must not mean everything
			return badInput(errors.New("--tag is empty: name a tag, or leave the flag out for all blocks"))
		}
		pools, err := steer.pools(args)
		if err != nil {
			return err
		}
		return steer.apply(pools, func(pool control.Endpoint) (control.Status, error) {
			return move(pool, cmd.Context(), *tag)
		}, func(_ int, device control.Device) string {
			return describeMove(done, *tag, device)
		})
	}
	return cmd
}

func describeMove(done, tag string, device control.Device) string {
	if tag != "" {
		done += fmt.Sprintf(" tag %q (%s)", tag, units.Size(device.Tags[tag].Live))
	}
	if device.Left != nil {
		done += " in part"
	}
	return done + "; " + heldAndLive(device)
}
