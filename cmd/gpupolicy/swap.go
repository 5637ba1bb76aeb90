package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/embedding"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
)

func init() { addCommand(groupOperate, newSwapCommand()) }

func newSwapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "swap PID|arbiter POLICY",
		Short: "Replace the policy of a running process, or of the arbiter",
		Long: `Replace the policy of a running process, or of the arbiter of shared cards, with a
shipped one or a .wasm file.

The module and its settings are checked here first, and the file's bytes are sent,
so the process need not be able to read it. No setting of the old policy carries
over. If anything fails, the old policy stays in charge.`,
		Example: `  gpupolicy swap 4242 lazyinit --set idle=30s
  gpupolicy swap --all night.wasm
  gpupolicy swap arbiter fairshare --set turn=30s`,
	}
	steer, set := newSteering(cmd, "POLICY", completePolicy), setFlag(cmd)
	completeForPool := cmd.ValidArgsFunction
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		switch {
		case *steer.all:
		case len(args) == 0:
			return completePIDOrArbiter(cmd, args, typed)
		case len(args) == 1 && args[0] == arbiterWord:
			return completeArbiterPolicy(cmd, args, typed)
		}
		return completeForPool(cmd, args, typed)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*steer.all && args[0] == arbiterWord {
			return swapArbiter(cmd, sharing.Choice{Name: args[1], Set: set}, *steer.asJSON)
		}
		pools, err := steer.pools(args)
		if err != nil {
			return err
		}
		change, err := embedding.Prepare(embedding.Change{Policy: args[len(args)-1], Set: set}, newLogger(cmd))
		if err != nil {
			return blameInput(err)
		}
		return steer.apply(pools, func(pool control.Endpoint) (control.Status, error) {
			return pool.Swap(cmd.Context(), change.Policy, change.Module, change.Set)
		}, func(_ int, device control.Device) string {
			return fmt.Sprintf("now under %s; %s", device.Policy, heldAndLive(device)+overLimit(device))
		})
	}
	return cmd
}
