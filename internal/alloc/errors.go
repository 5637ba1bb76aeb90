package alloc

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// The errors of an Engine, to be tested with errors.Is.
var (
	// ErrOutOfMemory matches every *OutOfMemoryError and *ResumeError.
	ErrOutOfMemory = errors.New("out of GPU memory")
	// ErrInvalid matches a bad argument, policy, setting or limit. Nothing has changed.
	ErrInvalid = invalid.Err
	// ErrUnknownBlock means that a block was freed already, or never came from this pool.
	ErrUnknownBlock = errors.New("not a live block of this pool")
	// ErrNotEvictable is the answer of Pin and Unpin for an ordinary block. It matches ErrInvalid.
	ErrNotEvictable = invalid.Errorf("the block was not allocated as evictable")
	// ErrNotPinned is the answer of an Unpin that no Pin matches. It matches ErrInvalid.
	ErrNotPinned = invalid.Errorf("the block is not pinned")
	// ErrClosed is the answer of the calls that can fail, after Close.
	ErrClosed = errors.New("the pool is closed")
)

// A PolicyError is a policy's fault: a trap, spent fuel or a bad reply. Swap
// returns one, and Alloc does with Options.Strict.
type PolicyError struct {
	Policy string
	Hook   string
	Err    error
}

func (e *PolicyError) Error() string {
	cause := units.Plain(e.Err.Error())
	if !strings.HasPrefix(cause, e.Hook+" ") { // the sandbox's own errors start with the hook
		cause = e.Hook + ": " + cause
	}
	return fmt.Sprintf("policy %q faulted in %s", e.Policy, cause)
}

func (e *PolicyError) Unwrap() error { return e.Err }

// A ResumeError says that Resume found no room for all the data. The rest is
// usable where it lies, and a later Resume tries again.
type ResumeError struct {
	Device int
	Left   uint64 // the bytes of the pages that stay on the host
}

func (e *ResumeError) Error() string {
	return fmt.Sprintf("gpu %d: no room to bring %s back: it stays on the host, usable but slower; "+
		"resume again when the card has room", e.Device, units.Size(e.Left))
}

// Is makes the error match ErrOutOfMemory.
func (e *ResumeError) Is(target error) bool { return target == ErrOutOfMemory }

// A LeftError says that a pool could not give up all the device memory that was asked of it.
type LeftError struct {
	Device int
	Left   uint64 // the bytes that stay on the card beyond what was asked
	Why    string
}

func (e *LeftError) Error() string {
	return fmt.Sprintf("gpu %d: %s stays on the card: %s", e.Device, units.Size(e.Left), e.Why)
}

func unknownBlock(b Block) error {
	return fmt.Errorf("gpu %d: address %#x: %w", b.Device, uint64(b.Ptr), ErrUnknownBlock)
}
