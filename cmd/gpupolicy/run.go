package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/ops/launch"
)

func init() { addCommand(groupOperate, newRunCommand()) }

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run an unmodified CUDA program under a policy",
		Long: `Run a command with its CUDA allocations served from a pool, JAX's, PyTorch's,
CuPy's and TensorFlow's included. Each process that it starts has a pool, and a
limit, of its own. The exit status is the command's.

The command's GPU work passes a gate, which holds it while live data moves to the
host or back. So "spill" needs no promise from the program.

With --share, programs that do not fit on a card together all run: whoever works has
the card, and the idle wait in host memory. The policy then defaults to "spill".

With no policy chosen, the XLA and PJRT variables for the memory fraction and for
preallocation select "fraction". CUPY_GPU_MEMORY_LIMIT becomes the limit.`,
		Example: `  gpupolicy run --share --name chat --priority 1 -- python server.py
  gpupolicy run --limit 20GiB -- python train.py
  gpupolicy run --process-limit 50% -- python tenant.py
  gpupolicy run --policy spill --set max_host=32GiB --summary -- python train.py
  gpupolicy run --policy spill --set offload_after=30s -- python server.py
  gpupolicy run --record job.scenario.gz -- torchrun --nproc-per-node 4 train.py`,
		Args: func(_ *cobra.Command, command []string) error {
			if len(command) == 0 {
				return errors.New("no command to run: put it after --")
			}
			return nil
		},
	}
	cmd.Flags().SetInterspersed(false) // flags after the command are its own
	flags := addRunFlags(cmd)
	summary := switchFlag(cmd, "summary", "", "print the peaks at exit")
	cmd.RunE = func(cmd *cobra.Command, command []string) error {
		plan, err := flags.plan()
		if err != nil {
			return err
		}
		if err := launch.CheckDriver(); err != nil {
			return err
		}
		if plan.Settings.Share.Value {
			// An arbiter that is only slow or stopped is the member's to wait for.
			if err := checkMembership(cmd.Context(), plan.Settings); errors.Is(err, invalid.Err) {
				return err
			}
		}
		if *summary {
			plan.Summarize()
		}
		err = plan.Exec(command)
		var failure *launch.StartError
		if errors.As(err, &failure) {
			return &exitError{code: failure.ExitCode(), cause: err}
		}
		return err
	}
	return cmd
}
