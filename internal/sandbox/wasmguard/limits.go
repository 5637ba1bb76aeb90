package wasmguard

// What a module may declare.
const (
	// MaxModuleBytes caps the file, debug sections included.
	MaxModuleBytes = 16 << 20
	// MaxMemoryBytes caps the linear memory, at the start and after any growth.
	MaxMemoryBytes = 64 << 20

	pageBytes = 64 << 10

	maxCodeBytes     = 8 << 20
	maxFunctionBytes = 512 << 10
	maxFunctions     = 50_000
	maxTypes         = 2_000
	maxParams        = 128
	maxResults       = 32
	maxImports       = 256
	maxExports       = 10_000
	maxGlobals       = 10_000
	maxTables        = 4
	maxTableSize     = 1 << 17
	maxElements      = 1 << 17 // entries of all element segments together
	maxElemSegments  = 1_000
	maxDataSegments  = 200_000 // Go's linker writes up to 100,000
	maxNameBytes     = 1 << 10
	maxLocals        = 10_000

	// The compiler's time grows with the square of these two.
	maxBranches    = 10_000 // in one function; the largest of Go's standard library has 3,000
	maxNestedLoops = 64
	// Its memory follows these: see complexity.go.
	maxFunctionComplexity = 500_000
	maxModuleComplexity   = 16_000_000
)

// What a running module may use.
const (
	// MaxDepth caps nested calls. A function counts once more for every
	// frameUnit instructions and locals, since its frame may grow with them.
	MaxDepth  = 16_384
	frameUnit = 128

	// Slice is the fuel that a guest burns between two returns to Go, which
	// cannot preempt machine code: the garbage collector waits that long.
	Slice = 100_000
)
