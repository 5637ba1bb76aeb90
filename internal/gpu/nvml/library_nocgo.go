//go:build !cgo || !linux

package nvml

import (
	"fmt"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

var errNoCgo = fmt.Errorf("%w: this program was built without cgo, or not for Linux", ErrUnavailable)

// DriverVersion fails: NVML is a C library.
func DriverVersion() (string, error) { return "", errNoCgo }

// Cards fails: NVML is a C library.
func Cards() ([]Card, error) { return nil, errNoCgo }

// Processes fails: NVML is a C library.
func Processes(string) ([]gpu.Process, error) { return nil, errNoCgo }

// Computing fails: NVML is a C library.
func Computing(string) ([]gpu.Process, error) { return nil, errNoCgo }
