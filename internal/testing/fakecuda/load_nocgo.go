//go:build !cgo || !linux

package fakecuda

import (
	"errors"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// Use skips the test before any of these is reached.
const canLoad = false

func load(string) error          { return errors.ErrUnsupported }
func set(string, uint64)         {}
func get(string, int) uint64     { return 0 }
func fail(string, int, int, int) {}
func hold(gpu.Stream, bool) int  { return 0 }
