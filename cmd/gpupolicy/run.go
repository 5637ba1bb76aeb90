package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/embedding"
	"github.com/gpupolicy/gpupolicy/internal/ops/launch"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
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

With no policy chosen, the XLA and PJRT variables for the memory fraction and for
preallocation select "fraction". CUPY_GPU_MEMORY_LIMIT becomes the limit.`,
		Example: `  gpupolicy run --limit 20GiB -- python train.py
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
	policy, set, limit := policyFlag(cmd), setFlag(cmd), limitFlag(cmd)
	exclusive := switchFlag(cmd, "exclusive", "", "promise that no other thread submits GPU work while one allocates, so that live data may move without the gate")
	noGate := switchFlag(cmd, "no-gate", "", "send GPU work straight to the driver: live data then moves only with --exclusive")
	record := cmd.Flags().String("record", "", "write the allocations to a scenario `file`, one for each process and device")
	summary := switchFlag(cmd, "summary", "", "print the peaks at exit")
	cmd.RunE = func(cmd *cobra.Command, command []string) error {
		args := settings.Arguments{Policy: *policy, Set: set, Record: *record}
		if limit.Text != "" {
			args.Limit = &limit.Limit
		}
		if cmd.Flags().Changed("exclusive") {
			args.Exclusive = exclusive
		}
		plan, err := checkedPlan(args)
		if err != nil {
			return err
		}
		for _, warning := range plan.Warnings {
			cmd.PrintErrln("gpupolicy: warning:", plainLines(warning))
		}
		if cmd.Flags().Changed("no-gate") {
			plan.SetGate(!*noGate)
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

// checkedPlan loads the policy too, which leaves it compiled for the command.
func checkedPlan(args settings.Arguments) (*launch.Plan, error) {
	plan, err := launch.Prepare(args, os.Environ())
	if err == nil {
		err = blameEnvironment(plan.Settings, embedding.Check(plan.Settings))
	}
	if errors.Is(err, invalid.Err) {
		return nil, badInput(err)
	}
	return plan, err
}
