package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
)

// arbiterWord stands in place of a PID, for status and swap.
const arbiterWord = "arbiter"

func completePIDOrArbiter(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	targets, directive := completePID(cmd, args, typed)
	if len(args) == 0 {
		targets = append(targets, arbiterWord)
	}
	return targets, directive
}

func glanceAtArbiter(ctx context.Context) (*sharing.Report, error) {
	return sharing.Glance(ctx, sharing.Folder())
}

func showArbiter(cmd *cobra.Command, asJSON bool) error {
	report, err := sharing.Status(cmd.Context(), sharing.Folder())
	switch {
	case err != nil:
		return explainNoArbiter(err)
	case asJSON:
		return printJSON(cmd, report)
	}
	_, err = io.WriteString(cmd.OutOrStdout(), arbiterPage(report))
	return err
}

func swapArbiter(cmd *cobra.Command, choice sharing.Choice, asJSON bool) error {
	module, err := sharing.Prepare(choice, newLogger(cmd))
	if err != nil {
		return blameInput(err)
	}
	report, err := sharing.Swap(cmd.Context(), sharing.Folder(), choice.Name, module, choice.Set)
	switch {
	case err != nil:
		return explainNoArbiter(err)
	case asJSON:
		return printJSON(cmd, report)
	}
	text := fmt.Sprintf("arbiter, process %d: now under %s", report.PID, units.Plain(report.Policy))
	if report.OnDemand {
		text += ", until its last member has gone"
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}

// explainNoArbiter treats a missing arbiter as a missing process is treated.
func explainNoArbiter(err error) error {
	if errors.Is(err, sharing.ErrNoArbiter) {
		return badInput(fmt.Errorf("%w: `gpupolicy run --share` starts one, and %s names another folder", err, sharing.EnvFolder))
	}
	return blameInput(err)
}
