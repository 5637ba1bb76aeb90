package wasmguard

// A function's size does not predict the compiler's memory: unchecked, half a megabyte
// of float conversions takes 2 GB. So each function gets a complexity, in units of about
// 400 bytes of the compiler's memory, as measured on wazero 1.12 for amd64: one for each
// instruction, more for those that hide a branch, and one for each pair of a branch and
// a value that may be alive across it.
const (
	branchComplexity   = 15
	checkedComplexity  = 10 // one trap: a load, a store, a division; also a call
	compoundComplexity = 32 // several traps, or a call to the runtime
)

// A complexity is the tally of one function. The height of the operand stack is
// an upper bound where the module is valid; where it is not, it is never compiled.
type complexity struct {
	instructions, extra int
	branches, loops     int
	height, maxHeight   int
}

func (c *complexity) push(values int) {
	c.height = max(c.height+values, 0)
	c.maxHeight = max(c.maxHeight, c.height)
}

func (f *function) checkComplexity() {
	own := uint64(f.instructions+f.extra) + uint64(f.branches)*uint64(branchComplexity+f.locals+f.maxHeight)
	f.totalComplexity += own
	f.r.allow(uint64(f.branches), maxBranches, "blocks and branches")
	if own > maxFunctionComplexity {
		f.r.fail("it is too complex to compile (%d, and the limit is %d): split it, or build with optimisation", own, maxFunctionComplexity)
	}
	if f.totalComplexity > maxModuleComplexity {
		f.r.fail("the module is too complex to compile: the limit is %d for all its functions", maxModuleComplexity)
	}
}

func extraComplexity(op byte) int {
	switch {
	case op == opCall, op >= opFirstLoad && op <= opLastStore,
		op >= 0x6d && op <= 0x70, op >= 0x7f && op <= 0x82: // division and remainder
		return checkedComplexity
	case op == opCallIndirect, op == opTableGet, op == opTableSet, op == opMemoryGrow, op == opMisc, op == opVector,
		op >= 0xa8 && op <= 0xbb && op != 0xac && op != 0xad, // conversions of floats
		op == 0x96, op == 0x97, op == 0xa4, op == 0xa5: // their min and max
		return compoundComplexity
	}
	return 0
}

func stackEffect(op byte) int {
	switch {
	case op == opLocalGet, op == opGlobalGet, op == opMemorySize, op == opRefNull, op >= opI32Const && op <= opF64Const:
		return 1
	case op == opLocalSet, op == opGlobalSet, op == opDrop, isBinary(op):
		return -1
	case op == opSelect, op == opTypedSelect, op == opTableSet, op >= opFirstStore && op <= opLastStore:
		return -2
	}
	return 0
}
