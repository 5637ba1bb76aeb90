package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/ops/envfile"
)

func init() { addCommand(groupOperate, newEnvCommand()) }

func newEnvCommand() *cobra.Command {
	var rows [][]string
	var completions []cobra.Completion
	for _, format := range envfile.Formats {
		rows = append(rows, []string{"", format.Name, format.Help})
		completions = append(completions, cobra.CompletionWithDesc(format.Name, format.Help))
	}
	cmd := &cobra.Command{
		Use:   "env [flags]",
		Short: "Print the variables that run would set, for a shell, an image, a unit or a kernel",
		Long: `Print the variables that "gpupolicy run" would set with the same flags, for a program
that cannot be started through it. They hold this installation's paths and what this
environment adds, so print them where the program will run.

Formats:
` + strings.Join(alignCells(rows, nil), "\n"),
		Example: `  eval "$(gpupolicy env --share)"
  gpupolicy env --share --name chat --format systemd
  gpupolicy env --share --name notebook --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags, asJSON := addRunFlags(cmd), jsonFlag(cmd)
	formatName := cmd.Flags().String("format", envfile.Shell, "the `syntax` to print them in")
	completeFlag(cmd, "format", cobra.FixedCompletions(completions, cobra.ShellCompDirectiveNoFileComp))
	summary := switchFlag(cmd, "summary", "", "")
	cobra.CheckErr(cmd.Flags().MarkHidden("summary"))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case *summary:
			return badInput(errors.New("--summary needs the command's pid, so only `gpupolicy run` has it"))
		case *asJSON && cmd.Flags().Changed("format"):
			return badInput(errors.New("give --json or --format, not both"))
		case *asJSON:
			*formatName = envfile.JSON
		}
		format, err := envfile.Find(*formatName)
		if err != nil {
			return err
		}
		plan, err := flags.plan()
		if err != nil {
			return err
		}
		set, unset, err := plan.Changes()
		if err != nil {
			return err
		}
		return printVariables(cmd, format, set, unset)
	}
	return cmd
}

func printVariables(cmd *cobra.Command, format envfile.Format, set map[string]string, unset []string) error {
	text, err := format.Text(set, unset)
	if err != nil {
		return err
	}
	warn := func(text string, args ...any) { cmd.PrintErrln("gpupolicy: warning:", fmt.Sprintf(text, args...)) }
	if len(unset) > 0 && !format.CanUnset() {
		warn("run would also unset %s, which the %s format cannot say: keep that from the program yourself", strings.Join(unset, ", "), format.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if format.Name == envfile.JSON && strings.Contains(set[name], "$") {
			warn("%s has a $, which Jupyter would expand: for a kernel.json, use --format %s", name, envfile.Jupyter)
		}
	}
	_, err = io.WriteString(cmd.OutOrStdout(), text)
	return err
}
