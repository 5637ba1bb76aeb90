package gpupolicy

import (
	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

// The engine's types that a Pool takes and returns.
type (
	// A Request asks for device memory.
	Request = engine.Request
	// A Block is allocated memory.
	Block = engine.Block
	// Ptr is a CUdeviceptr.
	Ptr = engine.Ptr
	// Stream is a CUstream. Zero is the default stream.
	Stream = engine.Stream
	// Graph is the caller's name, other than zero, for the memory of a CUDA graph.
	Graph = engine.Graph
	// BlockInfo describes a live block.
	BlockInfo = engine.BlockInfo
	// A Limit caps held memory in bytes or as a share of the card. The zero value is none.
	Limit = engine.Limit
	// Stats is the state of the pool on one device.
	Stats = engine.Stats
	// Usage is the memory of one client or tag.
	Usage = engine.Usage
	// Totals is the part of Stats that is cheap to read.
	Totals = engine.Totals
	// A ResumeError says how much data Resume left on the host.
	ResumeError = engine.ResumeError
	// A PolicyError is a policy's fault, from Swap or with Options.Strict.
	PolicyError = engine.PolicyError
	// An OutOfMemoryError says who has the memory, and what would have served the request.
	OutOfMemoryError = engine.OutOfMemoryError
)

// AllDevices stands for every device, where a method says so.
const AllDevices = engine.AllDevices

// Errors to test for with errors.Is.
var (
	// ErrOutOfMemory matches every *OutOfMemoryError and *ResumeError.
	ErrOutOfMemory = engine.ErrOutOfMemory
	// ErrInvalid matches a bad argument, policy, setting, limit or path. Nothing has changed.
	ErrInvalid = engine.ErrInvalid
	// ErrUnknownBlock means that a block was freed already, or never came from this pool.
	ErrUnknownBlock = engine.ErrUnknownBlock
	// ErrClosed is the answer of the calls that can fail, after Close.
	ErrClosed = engine.ErrClosed
)

// ParseLimit reads a size such as "20GiB", a share such as "90%", or "none".
func ParseLimit(text string) (Limit, error) {
	limit, err := settings.ParseLimit(text)
	return limit, invalid.Input(err)
}
