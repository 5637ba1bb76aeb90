package engine

import "github.com/gpupolicy/gpupolicy/internal/alloc"

// What an Engine takes and returns. The fields are documented where each type is defined.
type (
	// Options configure an Engine. Only Driver is required.
	Options = alloc.Options
	// A Policy is a strategy with its settings. Package hostabi makes one from a .wasm file.
	Policy = alloc.Policy
	// A Clock is the engine's only source of time. Package sim has a virtual one.
	Clock = alloc.Clock
	// A Limit caps held memory in Bytes or as a Share of the card. The zero value is none.
	Limit = alloc.Limit
	// A Request asks for device memory.
	Request = alloc.Request
	// Graph is the caller's name, other than zero, for the memory of a CUDA graph.
	Graph = alloc.Graph
	// A Block is allocated memory, aligned to 512 bytes. The zero Block is the null block.
	Block = alloc.Block
	// BlockInfo describes a live block.
	BlockInfo = alloc.BlockInfo
	// Stats is the state of one device's pool.
	Stats = alloc.Stats
	// Totals is the part of Stats that is cheap enough to read at every step of a job.
	Totals = alloc.Totals
	// Usage is the memory of one client or tag.
	Usage = alloc.Usage
	// A Decision is one question to the policy and what came of it, worded for a person.
	Decision = alloc.Decision

	// An OutOfMemoryError is a refused request, with who had the card at that moment.
	OutOfMemoryError = alloc.OutOfMemoryError
	// A ResumeError says how much data Resume left on the host.
	ResumeError = alloc.ResumeError
	// A PolicyError is a policy's fault, from Swap or with Options.Strict.
	PolicyError = alloc.PolicyError
)

// AllDevices stands for every device, in use or not, where a method says so.
const AllDevices = alloc.AllDevices

// The errors of an Engine, to be tested with errors.Is.
var (
	// ErrOutOfMemory matches every *OutOfMemoryError and *ResumeError.
	ErrOutOfMemory = alloc.ErrOutOfMemory
	// ErrInvalid matches a bad argument, policy, setting or limit. Nothing has changed.
	ErrInvalid = alloc.ErrInvalid
	// ErrUnknownBlock means that a block was freed already, or never came from this pool.
	ErrUnknownBlock = alloc.ErrUnknownBlock
	// ErrNotEvictable is the answer of Pin and Unpin for an ordinary block. It matches ErrInvalid.
	ErrNotEvictable = alloc.ErrNotEvictable
	// ErrNotPinned is the answer of an Unpin that no Pin matches. It matches ErrInvalid.
	ErrNotPinned = alloc.ErrNotPinned
	// ErrClosed is the answer of the calls that can fail, after Close.
	ErrClosed = alloc.ErrClosed
)
