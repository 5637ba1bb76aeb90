// Package invalid marks the errors that are the caller's to fix, so that Go, C,
// Python and the exit codes all class them alike.
package invalid

import (
	"errors"
	"fmt"
)

// Err matches a bad argument, setting, path or module.
var Err = errors.New("invalid input")

// Input makes err match Err, and keeps its text.
func Input(err error) error {
	if err == nil {
		return nil
	}
	return &marked{err}
}

// Errorf is fmt.Errorf for an error that matches Err.
func Errorf(format string, args ...any) error { return &marked{fmt.Errorf(format, args...)} }

type marked struct{ error }

func (e marked) Unwrap() error      { return e.error }
func (marked) Is(target error) bool { return target == Err }
