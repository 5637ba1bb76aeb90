package wasmvm

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// A Trap is a call that did not return. Its texts are one line each, and safe to print.
type Trap struct {
	// Cause is what ended the call.
	Cause string
	// Message is what the guest said as it died, such as a panic's text. It may be empty.
	Message string
}

func (t *Trap) Error() string { return t.Cause }

// stop ends the guest's call from inside an imported function: wazero turns the panic into that call's error.
func stop(format string, args ...any) {
	panic(&Trap{Cause: fmt.Sprintf(format, args...)})
}

func newTrap(err error, lastWords string) *Trap {
	text, frames, _ := strings.Cut(err.Error(), "\nwasm stack trace:\n\t")
	var trap *Trap
	if !errors.As(err, &trap) {
		if _, kind, found := strings.Cut(text, "wasm error: "); found {
			text = "trap: " + kind
		}
		trap = &Trap{Cause: text}
	}
	if function := namedFrame(frames); function != "" && lastWords == "" {
		trap.Cause += ", in " + function
	}
	trap.Cause, trap.Message = oneLine(trap.Cause), oneLine(summary(lastWords))
	return trap
}

// namedFrame is the guest's innermost function, if the module names it. wazero
// writes a frame as "module.function(types)", where only an import has a module.
func namedFrame(frames string) string {
	for frame := range strings.Lines(frames) {
		if name, own := strings.CutPrefix(strings.TrimSpace(frame), "."); own {
			if end := strings.LastIndexByte(name, '('); end > 0 && name[0] != '$' {
				return name[:end]
			}
			break
		}
	}
	return ""
}

// summary shortens a Go traceback to its message and the line that raised it. Other text stays whole.
func summary(output string) string {
	message, traceback, found := strings.Cut(output, "\n\ngoroutine ")
	if !found {
		return output
	}
	function := ""
	for line := range strings.Lines(traceback) {
		place, isPlace := strings.CutPrefix(line, "\t")
		if isPlace && !strings.HasPrefix(function, "runtime.") && !strings.HasPrefix(function, "panic(") {
			place, _, _ = strings.Cut(strings.TrimSpace(place), " +0x")
			return message + " (at " + place + ")"
		}
		function = line
	}
	return message
}

func oneLine(text string) string {
	return units.Plain(strings.Join(strings.Fields(text[:min(len(text), maxLineBytes)]), " "))
}
