package wasmguard

const (
	opUnreachable  = 0x00
	opNop          = 0x01
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opElse         = 0x05
	opEnd          = 0x0b
	opBr           = 0x0c
	opBrIf         = 0x0d
	opBrTable      = 0x0e
	opReturn       = 0x0f
	opCall         = 0x10
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opSelect       = 0x1b
	opTypedSelect  = 0x1c
	opLocalGet     = 0x20
	opLocalSet     = 0x21
	opLocalTee     = 0x22
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opTableGet     = 0x25
	opTableSet     = 0x26
	opFirstLoad    = 0x28
	opFirstStore   = 0x36
	opLastStore    = 0x3e
	opMemorySize   = 0x3f
	opMemoryGrow   = 0x40
	opI32Const     = 0x41
	opI64Const     = 0x42
	opF32Const     = 0x43
	opF64Const     = 0x44
	opFirstNumeric = 0x45
	opI32LtS       = 0x48
	opI32Add       = 0x6a
	opI32Sub       = 0x6b
	opI32Or        = 0x72
	opI32ShrU      = 0x76
	opLastNumeric  = 0xc4
	opRefNull      = 0xd0
	opRefIsNull    = 0xd1
	opRefFunc      = 0xd2
	opMisc         = 0xfc
	opVector       = 0xfd
)

// The instructions that follow opMisc.
const (
	miscLastTruncation = iota + 7
	miscMemoryInit
	miscDataDrop
	miscMemoryCopy
	miscMemoryFill
	miscTableInit
	miscElemDrop
	miscTableCopy
	miscTableGrow
	miscTableSize
	miscTableFill
)

// The instructions that follow opVector and have immediates. Each range ends at its constant.
const (
	vectorLastMemory     = 11
	vectorConst          = 12
	vectorShuffle        = 13
	vectorFirstLane      = 21
	vectorLastLane       = 34
	vectorFirstMemLane   = 84
	vectorLastMemLane    = 91
	vectorLastZeroedLoad = 93
	vectorLast           = 255
)

// isBinary tells the numeric instructions that take two operands from those that take one.
func isBinary(op byte) bool {
	return op >= 0x46 && op <= 0x66 && op != 0x50 || // comparisons
		op >= 0x6a && op <= 0x78 || op >= 0x7c && op <= 0x8a || // integers
		op >= 0x92 && op <= 0x98 || op >= 0xa0 && op <= 0xa6 // floats
}

// featureOf names the proposal that an instruction beyond WebAssembly 2.0 is from.
func featureOf(op byte) string {
	switch op {
	case 0x06, 0x07, 0x08, 0x09, 0x0a, 0x18, 0x19, 0x1f:
		return "exception handling"
	case 0x12, 0x13:
		return "tail calls"
	case 0x14, 0x15, 0xd4, 0xd5, 0xd6:
		return "typed function references"
	case 0xd3, 0xfb:
		return "garbage collection"
	case 0xfe:
		return "atomics (threads)"
	}
	return ""
}
