package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
)

func init() { addCommand(groupOperate, newArbiterCommand()) }

func newArbiterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "arbiter",
		Short: "Run the arbiter of this machine's shared cards, in the foreground",
		Long: `Run the arbiter that says which programs have the cards, until interrupted.

The first program under "run --share" starts one by itself. Run it here to choose its
policy, or as a service for several users. It then takes the place of that one, and
the members rejoin. It makes no CUDA context.`,
		Example: `  gpupolicy arbiter --set turn=30s --set max_host=200GiB
  gpupolicy arbiter --dir /run/gpupolicy --group video --max-priority 1 --max-guarantee 25%`,
		Args: cobra.NoArgs,
	}
	policy, set := policyFlagWith(cmd, completeArbiterPolicy), setFlag(cmd)
	folder := cmd.Flags().String("dir", "", "the `folder` of its socket (default: "+sharing.EnvFolder+", or one of this user's own)")
	group := cmd.Flags().String("group", "", "let the users of this `group` join, by name or number")
	var priority priorityValue
	var guarantee limitValue
	cmd.Flags().Var(&priority, "max-priority", "the highest priority that a member may ask for (default: any)")
	cmd.Flags().Var(&guarantee, "max-guarantee", "the largest guarantee that a member may ask for, or none (default: any)")
	detach, onDemand := switchFlag(cmd, sharing.DetachFlag, "", ""), switchFlag(cmd, sharing.OnDemandFlag, "", "")
	cobra.CheckErr(errors.Join(cmd.Flags().MarkHidden(sharing.DetachFlag), cmd.Flags().MarkHidden(sharing.OnDemandFlag)))

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		options := sharing.Options{Folder: sharing.Folder(), Policy: sharing.Choice{Name: *policy, Set: set}, OnDemand: *onDemand, Logger: newLogger(cmd)}
		if *folder != "" {
			options.Folder = sharing.FolderNamed(*folder)
		}
		if *detach {
			return sharing.Detach(options.Folder)
		}
		if options.Caps.Priority = priority.given; guarantee.Text != "" {
			options.Caps.Guarantee = &guarantee.Limit
		}
		if options.Group, err = groupID(*group); err != nil {
			return badInput(err)
		}
		if !*onDemand {
			options.Listening = func() { cmd.PrintErrln("Arbitrating in", units.Plain(options.Folder)) }
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return sharing.Serve(ctx, options)
	}
	return cmd
}

// groupID is nil for no group.
func groupID(name string) (*int, error) {
	if name == "" {
		return nil, nil
	}
	if found, err := user.LookupGroup(name); err == nil {
		name = found.Gid
	}
	id, err := strconv.Atoi(name)
	if err != nil || id < 0 {
		return nil, fmt.Errorf("--group: there is no group %.64q", name)
	}
	return &id, nil
}
