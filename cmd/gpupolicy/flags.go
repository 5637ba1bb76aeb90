package main

import (
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
	"github.com/gpupolicy/gpupolicy/policies"
)

const limitHelp = "cap on the device memory held, as a `size` (20GiB) or a share of the card (90%)"

// jsonFlag adds --json.
func jsonFlag(cmd *cobra.Command) *bool {
	return switchFlag(cmd, "json", "", "print the result as JSON")
}

// switchFlag adds a flag that needs no value, and takes any boolean after an =.
func switchFlag(cmd *cobra.Command, name, shorthand, help string) *bool {
	on := new(bool)
	cmd.Flags().VarPF((*switchValue)(on), name, shorthand, help).NoOptDefVal = "true"
	return on
}

type switchValue bool

func (s *switchValue) Set(text string) error {
	on, err := units.ParseBool(text)
	*s = switchValue(on)
	return err
}

func (s *switchValue) String() string { return strconv.FormatBool(bool(*s)) }
func (*switchValue) Type() string     { return "bool" }

// policyFlag adds --policy. Its value is empty when it was not given.
func policyFlag(cmd *cobra.Command) *string { return policyFlagWith(cmd, completePolicy) }

func policyFlagWith(cmd *cobra.Command, complete cobra.CompletionFunc) *string {
	policy := cmd.Flags().String("policy", "", "a shipped policy's `name`, or a .wasm file")
	completeFlag(cmd, "policy", complete)
	return policy
}

// setFlag adds --set.
func setFlag(cmd *cobra.Command) settingsValue {
	set := settingsValue{}
	cmd.Flags().Var(set, "set", "a setting of the policy, as `key=value` (repeatable)")
	completeFlag(cmd, "set", cobra.NoFileCompletions)
	return set
}

// limitFlag adds --limit.
func limitFlag(cmd *cobra.Command) *limitValue {
	limit := &limitValue{}
	cmd.Flags().Var(limit, "limit", limitHelp)
	completeFlag(cmd, "limit", cobra.NoFileCompletions)
	return limit
}

// blameEnvironment names the variable behind a policy that did not load, since the command line does not show it.
func blameEnvironment(s settings.Settings, err error) error {
	if bad := (*hostabi.SettingError)(nil); errors.As(err, &bad) && s.Set[bad.Key].From == settings.EnvSet {
		return fmt.Errorf("%w (%s gave the setting)", err, settings.EnvSet)
	}
	if from := s.Policy.From; err != nil && from != settings.FromArgument && from != settings.FromDefault {
		return fmt.Errorf("%w (%s chose the policy)", err, from)
	}
	return err
}

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, complete)) // fails only for a flag that does not exist
}

func completePolicy(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return shippedOrFiles(typed, policies.Names()...)
}

func completeArbiterPolicy(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return shippedOrFiles(typed, policies.DefaultArbiter)
}

// shippedOrFiles offers the shipped policies, and files once none of them fits.
func shippedOrFiles(typed string, shipped ...string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var names []cobra.Completion
	for _, name := range shipped {
		if strings.HasPrefix(name, typed) {
			names = append(names, name)
		}
	}
	if names == nil {
		return []cobra.Completion{"wasm"}, cobra.ShellCompDirectiveFilterFileExt
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// A settingsValue gathers key=value pairs, given apart or with commas between.
type settingsValue map[string]string

func (s settingsValue) Set(text string) error {
	given, err := settings.ParseSet(text)
	maps.Copy(s, given)
	return err
}

func (settingsValue) String() string { return "" }
func (settingsValue) Type() string   { return "key=value" }

// A limitValue is a limit and its spelling, which is empty when none was given.
type limitValue struct {
	engine.Limit
	Text string
}

func (l *limitValue) Set(text string) (err error) {
	l.Limit, err = settings.ParseLimit(text)
	l.Text = text
	return err
}

func (l *limitValue) String() string { return l.Text }
func (*limitValue) Type() string     { return "size" }

// A sizeValue is a size above zero, or zero when none was given.
type sizeValue uint64

func (s *sizeValue) Set(text string) error {
	bytes, err := units.ParseSize(text)
	if err == nil && bytes == 0 {
		err = fmt.Errorf("size %q must be above zero", text)
	}
	*s = sizeValue(bytes)
	return err
}

func (*sizeValue) String() string { return "" }
func (*sizeValue) Type() string   { return "size" }
