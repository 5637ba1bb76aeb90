package main

import (
	"errors"
	"maps"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
	"github.com/gpupolicy/gpupolicy/policies"
)

const choicesHelp = `Each --policy adds a policy in place of the shipped ones, and a --set after it
is that policy's alone. A --set before any --policy goes to every policy that
has the setting. A scenario's own policy lines are ignored.`

// choiceFlags are a repeatable --policy, and a --set that belongs to the one before it.
type choiceFlags struct {
	chosen []trace.Choice
	common map[string]string
}

func addChoiceFlags(cmd *cobra.Command) *choiceFlags {
	f := &choiceFlags{common: map[string]string{}}
	cmd.Flags().Func("policy", "a shipped policy's `name`, or a .wasm file (repeatable; default: the shipped ones)", func(name string) error {
		if strings.TrimSpace(name) == "" {
			return errors.New("the name is empty")
		}
		f.chosen = append(f.chosen, trace.Choice{Name: name, Settings: map[string]string{}})
		return nil
	})
	cmd.Flags().Func("set", "a setting of the policy before it, as `key=value` (repeatable)", func(text string) error {
		into := f.common
		if len(f.chosen) > 0 {
			into = f.chosen[len(f.chosen)-1].Settings
		}
		given, err := settings.ParseSet(text)
		maps.Copy(into, given)
		return err
	})
	completeFlag(cmd, "policy", completePolicy)
	completeFlag(cmd, "set", cobra.NoFileCompletions)
	return f
}

func (f *choiceFlags) choices(library *replay.Library, t *trace.Trace) ([]trace.Choice, error) {
	if t.Arbiter != nil {
		return library.Arbiters(t, f.chosen, f.common)
	}
	chosen := f.chosen
	if chosen == nil {
		for _, name := range policies.Names() {
			chosen = append(chosen, trace.Choice{Name: name})
		}
	}
	return library.Share(chosen, f.common)
}
