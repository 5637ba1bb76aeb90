package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

func init() { addCommand(groupOperate, newLimitCommand()) }

func newLimitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "limit PID SIZE",
		Short: "Cap the device memory that a running process holds",
		Long: `Cap the memory that a running process holds on each device. SIZE is a size (20GiB),
a share of the card (25%), or none to lift the cap. With --process the cap is on the
whole process as nvidia-smi counts it, context included, and the program cannot lift it.

A limit below what is live drops the cache, and the policy may move the excess to the
host, as spill does behind a gate. It never destroys data. If too much stays on the card,
the command says how much and why; the limit is set all the same, and it exits with 0.`,
		Example: `  gpupolicy limit 4242 20GiB
  gpupolicy limit --all 25%
  gpupolicy limit 4242 50% --process
  gpupolicy limit 4242 none`,
	}
	steer := newSteering(cmd, "SIZE", cobra.NoFileCompletions)
	whole := switchFlag(cmd, "process", "", "set the limit on the whole process, in place of that on its pool")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		limit, err := settings.ParseLimit(args[len(args)-1])
		if err != nil {
			return badInput(err)
		}
		pools, err := steer.pools(args)
		if err != nil {
			return err
		}
		return steer.apply(pools, func(pool control.Endpoint) (control.Status, error) {
			if *whole {
				return pool.SetProcessLimit(cmd.Context(), limit)
			}
			return pool.SetLimit(cmd.Context(), limit)
		}, describeLimit)
	}
	return cmd
}

func describeLimit(_ int, device control.Device) string {
	if device.Limit == 0 {
		return "no limit; " + heldAndLive(device)
	}
	text := "limit " + limitSize(device.Limit, "")
	if device.ProcessLimit != 0 {
		text += fmt.Sprintf(", process limit %s with %s in use", units.Size(device.ProcessLimit), processSize(device))
	}
	return text + "; " + heldAndLive(device) + overLimit(device)
}

// limitSize words a pool's limit. Zero means none, so the stats give one byte where a process limit leaves nothing.
func limitSize(bytes uint64, none string) string {
	if bytes == 1 {
		return units.Size(0)
	}
	return sizeOr(bytes, none)
}

func processSize(device control.Device) string {
	if device.ProcessEstimated {
		return "an estimated " + units.Size(device.Process)
	}
	return units.Size(device.Process)
}
