package policytest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpupolicy/gpupolicy/sdk/internal/guest"
	"github.com/gpupolicy/gpupolicy/sdk/internal/units"
)

// assign gives each declared setting its value, as the sandbox does through init.
func assign(given map[string]string) error {
	var names []string
	for _, s := range guest.Settings {
		if slices.Contains(names, s.Name) {
			return fmt.Errorf("setting %q is declared twice", s.Name)
		}
		for _, word := range append([]string{s.Name}, s.Choices...) {
			if word == "" || strings.ContainsAny(word, "=, ") {
				return fmt.Errorf("setting %q: %q could not be written in key=value", s.Name, word)
			}
		}
		names = append(names, s.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(names, name) {
			return fmt.Errorf("unknown setting %q: the policy has %q", name, names)
		}
	}
	for _, s := range guest.Settings {
		var number uint64
		var share float64
		var err error
		if s.Default != "" {
			if number, share, err = parse(s, s.Default); err != nil {
				return fmt.Errorf("the default of setting %s: %w", s.Name, err)
			}
		}
		text, isGiven := given[s.Name]
		if isGiven {
			if number, share, err = parse(s, text); err != nil {
				return fmt.Errorf("setting %s: %w", s.Name, err)
			}
		}
		s.Assign(isGiven, number, share)
	}
	return nil
}

func parse(s guest.Setting, text string) (number uint64, share float64, err error) {
	switch s.Type {
	case guest.SettingSize:
		number, err = units.ParseSize(text)
	case guest.SettingShare:
		share, err = units.ParseShare(text)
	case guest.SettingDuration:
		duration, err := units.ParseDuration(text)
		return uint64(duration), 0, err
	case guest.SettingBoolean:
		var on bool
		if on, err = units.ParseBool(text); on {
			number = 1
		}
	case guest.SettingChoice:
		text = strings.TrimSpace(text)
		index := slices.Index(s.Choices, text)
		if index < 0 {
			index = slices.IndexFunc(s.Choices, func(word string) bool { return strings.EqualFold(word, text) })
		}
		if index < 0 {
			return 0, 0, fmt.Errorf("%q is not one of %s", text, strings.Join(s.Choices, ", "))
		}
		number = uint64(index)
	}
	return number, share, err
}
