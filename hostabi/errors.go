package hostabi

import (
	"fmt"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
)

// ErrInvalid matches every *ModuleError and *SettingError: input that the user has to fix.
// It is the same as engine.ErrInvalid.
var ErrInvalid = invalid.Err

// A ModuleError says why a module is refused. One that fails as it starts wraps a *Fault.
type ModuleError struct{ Cause error }

func (e *ModuleError) Error() string { return "the module is refused: " + e.Cause.Error() }

// Unwrap returns Cause and ErrInvalid.
func (e *ModuleError) Unwrap() []error { return []error{e.Cause, ErrInvalid} }

// A SettingError is a setting that is unknown or badly written, or settings that the policy turned down.
type SettingError struct {
	Policy string
	// Key is empty when the policy itself turned the settings down.
	Key   string
	Cause error
}

func (e *SettingError) Error() string {
	if e.Key == "" {
		return fmt.Sprintf("policy %q rejects its settings: %v", e.Policy, e.Cause)
	}
	return fmt.Sprintf("setting %.64q of policy %q: %v", e.Key, e.Policy, e.Cause)
}

// Unwrap returns Cause and ErrInvalid.
func (e *SettingError) Unwrap() []error { return []error{e.Cause, ErrInvalid} }

// A Fault is a call that trapped, ran out of fuel, reported an error or gave a bad reply.
// Its texts are one line each, and safe to print.
type Fault struct {
	// Hook is the hook that was asked, or the step of starting: start, _initialize, buffer, describe or init.
	Hook string
	// Hash is the module's SHA-256, in hex.
	Hash string
	// Cause is what the sandbox saw.
	Cause string
	// Message is what the guest said, such as a panic's text. It may be empty.
	Message string
}

const causeFailed = "it reported an error"

func (f *Fault) Error() string {
	text := fmt.Sprintf("%s of module %.12s: %s", f.Hook, f.Hash, f.Cause)
	if f.Message != "" {
		text += ": " + f.Message
	}
	return text
}
