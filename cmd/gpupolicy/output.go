package main

import (
	"encoding/json"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// printJSON writes one indented value to standard output.
func printJSON(cmd *cobra.Command, value any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// newTable aligns tab-separated cells once it is flushed.
func newTable(out io.Writer) *tabwriter.Writer {
	return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
}

// plainLines is units.Plain for text of several lines.
func plainLines(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\t", "    "), "\n")
	for i, line := range lines {
		lines[i] = units.Plain(line)
	}
	return strings.Join(lines, "\n")
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// newLogger logs to standard error, from the level in GPUPOLICY_LOG or else from warnings up.
func newLogger(cmd *cobra.Command) hclog.Logger {
	level := hclog.LevelFromString(os.Getenv("GPUPOLICY_LOG"))
	if level == hclog.NoLevel {
		level = hclog.Warn
	}
	return hclog.New(&hclog.LoggerOptions{Name: "gpupolicy", Level: level, Output: cmd.ErrOrStderr(), DisableTime: true})
}
