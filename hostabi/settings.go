package hostabi

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A Description says what a module is and what it takes. Its texts are safe to print.
type Description struct {
	Name string `json:"name"`
	Help string `json:"help"`
	ABI  int    `json:"abi"`
	// Hash is the SHA-256 of the file, in hex.
	Hash string `json:"sha256"`
	// Size is the bytes of the file.
	Size int `json:"size_bytes"`
	// Hooks are those that are active with the settings that Load was given.
	Hooks    []string  `json:"hooks"`
	Settings []Setting `json:"settings"`
}

// A Setting is one value that a user may give.
type Setting struct {
	Name string `json:"name"`
	// Type is size, share, duration, boolean or choice.
	Type string `json:"type"`
	// Default is written as a user would write it. Empty means none.
	Default string   `json:"default"`
	Help    string   `json:"help"`
	Choices []string `json:"choices,omitempty"`
}

var settingTypes = [...]string{
	wire.SettingSize: "size", wire.SettingShare: "share", wire.SettingDuration: "duration",
	wire.SettingBoolean: "boolean", wire.SettingChoice: "choice",
}

func describe(declared *wire.Description, p *program) (Description, error) {
	d := Description{
		Name: units.Plain(declared.Name), Help: units.Plain(declared.Help),
		ABI: abiVersion, Hash: p.hash, Size: p.size, Settings: []Setting{},
	}
	if d.Name == "" {
		d.Name = "wasm-" + p.hash[:8]
	}
	for i, s := range declared.Settings {
		if err := checkDeclaration(s, declared.Settings[:i]); err != nil {
			return d, fmt.Errorf("its setting %q: %w", s.Name, err)
		}
		d.Settings = append(d.Settings, Setting{s.Name, settingTypes[s.Type], units.Plain(s.Default), units.Plain(s.Help), choices(s)})
	}
	return d, nil
}

func checkDeclaration(s wire.Setting, earlier []wire.Setting) error {
	for _, word := range append(choices(s), s.Name) {
		if word == "" || strings.ContainsAny(word, "=, ") || units.Plain(word) != word {
			return fmt.Errorf("%q could not be written in key=value: use a word without spaces, commas or =", word)
		}
	}
	switch {
	case slices.ContainsFunc(earlier, func(other wire.Setting) bool { return other.Name == s.Name }):
		return errors.New("it is declared twice")
	case s.Type == wire.SettingChoice && len(s.Choices) == 0:
		return errors.New("it is a choice with nothing to choose from")
	case s.Default == "":
		return nil
	}
	if _, err := parseValue(s, s.Default); err != nil {
		return fmt.Errorf("bad default: %w", err)
	}
	return nil
}

func choices(s wire.Setting) (words []string) {
	for _, choice := range s.Choices {
		words = append(words, choice.Name)
	}
	return words
}

// parseSettings gives each declared setting the user's value, else its own default, else zero.
func parseSettings(policy string, declared []wire.Setting, given map[string]string) ([]wire.Value, error) {
	names := make([]string, len(declared))
	for i, s := range declared {
		names[i] = s.Name
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(names, key) {
			return nil, &SettingError{policy, key, unknownSetting(key, names)}
		}
	}
	values := make([]wire.Value, len(declared))
	for i, s := range declared {
		text, isGiven := given[s.Name]
		if !isGiven {
			text = s.Default
		}
		if isGiven || text != "" {
			var err error
			if values[i], err = parseValue(s, text); err != nil {
				return nil, &SettingError{policy, s.Name, err}
			}
		}
		values[i].Name, values[i].Given = s.Name, isGiven
	}
	return values, nil
}

func unknownSetting(key string, known []string) error {
	if len(known) == 0 {
		return errors.New("unknown: the policy has no settings")
	}
	return fmt.Errorf("unknown: did you mean %q? The settings are %s", units.Nearest(key, known), strings.Join(known, ", "))
}

func parseValue(s wire.Setting, text string) (wire.Value, error) {
	switch s.Type {
	case wire.SettingSize:
		bytes, err := units.ParseSize(text)
		return wire.Value{Number: bytes}, err
	case wire.SettingShare:
		share, err := units.ParseShare(text)
		return wire.Value{Share: share}, err
	case wire.SettingDuration:
		duration, err := units.ParseDuration(text)
		return wire.Value{Number: uint64(duration)}, err
	case wire.SettingBoolean:
		on, err := units.ParseBool(text)
		if on {
			return wire.Value{Number: 1}, err
		}
		return wire.Value{}, err
	default:
		return parseChoice(choices(s), strings.TrimSpace(text))
	}
}

func parseChoice(words []string, text string) (wire.Value, error) {
	i := slices.Index(words, text)
	if i < 0 {
		i = slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, text) })
	}
	if i < 0 {
		return wire.Value{}, fmt.Errorf("%.64q is not one of %s", text, strings.Join(words, ", "))
	}
	return wire.Value{Number: uint64(i)}, nil
}
