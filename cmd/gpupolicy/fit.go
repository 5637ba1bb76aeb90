package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
	"github.com/gpupolicy/gpupolicy/internal/scenario/render"
	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
)

func init() { addCommand(groupChoose, newFitCommand()) }

type fitCommand struct {
	*traceFlags
	*choiceFlags
}

func newFitCommand() *cobra.Command {
	c := &fitCommand{}
	cmd := &cobra.Command{
		Use:   "fit TRACE",
		Short: "Find the smallest limit at which each policy serves a trace",
		Long: `Find, on a simulated card, the smallest limit at which each policy refuses
nothing, and what a policy that spills would put on the host below that. A
scenario's own limit lines are ignored. Models of PyTorch's allocator are shown
beside the policies.

` + traceHelp + "\n\n" + choicesHelp,
		Example: `  gpupolicy fit snapshot.pickle
  gpupolicy fit job.scenario.gz --policy spill --set max_host=16GiB --exclusive`,
		Args: oneTrace,
		RunE: func(_ *cobra.Command, args []string) error { return c.run(args[0]) },
	}
	c.traceFlags, c.choiceFlags = addTraceFlags(cmd), addChoiceFlags(cmd)
	return cmd
}

func (c *fitCommand) run(path string) error {
	_, options, err := c.resolve("", nil, &limitValue{}, settings.EnvSet, settings.EnvLimit)
	if err != nil {
		return err
	}
	bar := newProgress(c.cmd)
	t, err := c.open(path, bar)
	if err != nil {
		return err
	}
	defer t.Close()
	if t.Arbiter != nil {
		return badInput(fmt.Errorf("%s: fit finds the limit of one process, and this scenario shares its card: "+
			"try sizes of card with gpupolicy compare --capacity SIZE", t.Place(t.ArbiterLine)))
	}
	library := &replay.Library{Logger: options.Logger}
	defer library.Close()
	choices, err := c.choices(library, t)
	if err != nil {
		return err
	}
	options.Progress = bar.task("searching")
	fitting, err := library.Fit(c.cmd.Context(), t, choices, options)
	if bar.clear(); err != nil {
		return err
	}
	if *c.json {
		return printJSON(c.cmd, render.SummarizeFit(fitting))
	}
	return render.WriteFit(c.cmd.OutOrStdout(), fitting)
}
