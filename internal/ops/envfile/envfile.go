// Package envfile writes environment variables for the programs that read them from text:
// a shell, Docker, systemd and Jupyter. A value arrives as it was given, or is refused.
package envfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// A Format is one reader's syntax.
type Format struct {
	Name, Help string

	header     string
	set, unset string // one line each, for fmt; with no set, the format is JSON
	escape     func(string) string
	anyBytes   bool
	controls   string // the control characters that it carries
}

// The formats that a caller names.
const (
	Shell   = "shell"
	JSON    = "json"
	Jupyter = "jupyter"
)

// Formats has the default first.
var Formats = []Format{
	{Name: Shell, Help: "sh, bash or zsh, for eval", set: "export %s=%s", unset: "unset %s", escape: shellWord, anyBytes: true},
	{Name: "dockerfile", Help: "ENV lines", set: `ENV %s="%s"`, escape: replacing(`\`, `\\`, `"`, `\"`, `$`, `\$`), controls: "\t"},
	{Name: "docker", Help: "a file for docker run --env-file", set: "%s=%s", escape: replacing(), controls: "\t"},
	{
		Name: "systemd", Help: "a [Service] section, for a unit or a drop-in", header: "[Service]\n",
		set: `Environment="%s=%s"`, unset: "UnsetEnvironment=%s",
		escape: replacing(`\`, `\\`, `"`, `\"`, `%`, `%%`, "\n", `\n`, "\t", `\t`), controls: "\t\n",
	},
	{
		Name: "systemd-file", Help: "a file for a unit's EnvironmentFile=", set: `%s="%s"`,
		escape: replacing(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`"), controls: "\t\n",
	},
	{Name: JSON, Help: "an object of names and values, as with --json", escape: replacing()},
	{Name: Jupyter, Help: `the "env" of a kernel.json: JSON, with each $ doubled`, escape: replacing(`$`, `$$`)},
}

// Find is the format of that name.
func Find(name string) (Format, error) {
	var names []string
	for _, f := range Formats {
		if f.Name == name {
			return f, nil
		}
		names = append(names, f.Name)
	}
	return Format{}, invalid.Errorf("unknown format %.64q: did you mean %q? Name one of %s", name, units.Nearest(name, names), strings.Join(names, ", "))
}

// CanUnset is false for a format whose Text leaves out the variables to remove.
func (f Format) CanUnset() bool { return f.unset != "" }

// Text sets and removes the variables, whose names must need no quoting.
func (f Format) Text(set map[string]string, unset []string) (string, error) {
	names, escaped := slices.Sorted(maps.Keys(set)), map[string]string{}
	for _, name := range names {
		if what := f.cannotCarry(set[name]); what != "" {
			return "", invalid.Errorf("%s is %.64q, and the %s format cannot carry %s", name, set[name], f.Name, what)
		}
		escaped[name] = f.escape(set[name])
	}
	var text strings.Builder
	if f.set == "" {
		encoder := json.NewEncoder(&text)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		err := encoder.Encode(escaped)
		return text.String(), err
	}
	text.WriteString(f.header)
	for _, name := range names {
		fmt.Fprintf(&text, f.set+"\n", name, escaped[name])
	}
	if f.CanUnset() && len(unset) > 0 {
		fmt.Fprintf(&text, f.unset+"\n", strings.Join(unset, " "))
	}
	return text.String(), nil
}

func (f Format) cannotCarry(value string) string {
	refused := func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune(f.controls, r) }
	switch {
	case f.anyBytes:
	case !utf8.ValidString(value):
		return "text that is not UTF-8"
	case f.set == "":
	case strings.Contains(value, "\n") && refused('\n'):
		return "a newline"
	case strings.ContainsFunc(value, refused):
		return "a control character"
	}
	return ""
}

func replacing(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }

var bareWord = regexp.MustCompile(`^[\w./:,%+@-]+$`)

func shellWord(value string) string {
	if bareWord.MatchString(value) {
		return value
	}
	return "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
}
