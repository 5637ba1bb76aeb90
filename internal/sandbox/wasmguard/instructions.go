package wasmguard

// straight copies an instruction that does not branch or call.
// Every number is written again in its shortest form, so that wazero cannot decode it differently.
func (f *function) straight(op byte) {
	r := f.r
	switch op {
	case opMisc:
		f.misc()
		return
	case opRefFunc:
		function := r.index(len(f.functions), "function")
		if !f.referenced[function] {
			r.fail("function %d is not declared for ref.func", function)
		}
		f.out = appendU32(append(f.out, opGlobalGet), f.referenceGlobal(function))
		f.push(1)
		return
	}
	f.out = append(f.out, op)
	switch op {
	case opLocalGet, opLocalSet, opLocalTee:
		f.out = appendU32(f.out, r.index(f.locals, "local"))
	case opGlobalGet, opGlobalSet:
		f.copyIndex(sectionGlobal)
	case opTableGet, opTableSet:
		f.copyIndex(sectionTable)
	case opMemorySize:
		f.copyMemoryIndex()
	case opMemoryGrow:
		f.copyMemoryIndex()
		f.owed += growCost
	case opI32Const:
		value := r.signed(32)
		f.out, f.constant = appendSigned(f.out, value), uint32(value)
	case opI64Const:
		f.out = appendSigned(f.out, r.signed(64))
	case opF32Const:
		f.out = append(f.out, r.bytes(4)...)
	case opF64Const:
		f.out = append(f.out, r.bytes(8)...)
	case opTypedSelect:
		if r.byte() != 1 {
			r.fail("a select must have one type")
		}
		f.out = append(f.out, 1, r.valueType())
	case opRefNull:
		f.out = append(f.out, r.referenceType())
	case opVector:
		f.vector()
	case opDrop, opSelect, opRefIsNull:
	default:
		if op >= opFirstLoad && op <= opLastStore {
			f.memoryArgument()
		} else if op < opFirstNumeric || op > opLastNumeric {
			f.unknown(op)
		}
	}
	f.push(stackEffect(op))
}

// copyIndex copies an index into the items of a section.
func (f *function) copyIndex(section int) {
	f.out = appendU32(f.out, f.r.index(f.count(section), sectionNames[section]))
}

func (f *function) copyMemoryIndex() {
	if f.r.unpadded() != 0 || f.count(sectionMemory) == 0 {
		f.r.fail("it names a memory that does not exist")
	}
	f.out = append(f.out, 0)
}

func (f *function) memoryArgument() {
	const widest = 4 // log2 of a vector's bytes; greater values name another memory
	alignment := f.r.u32()
	if alignment > widest {
		f.r.fail("an alignment of 2^%d is too large", alignment)
	}
	f.out = appendU32(appendU32(f.out, alignment), f.r.u32())
}

func (f *function) misc() {
	op := f.r.u32()
	switch op {
	case miscMemoryInit, miscMemoryCopy, miscMemoryFill, miscTableInit, miscTableCopy, miscTableFill:
		f.payForLength()
		f.push(-3)
	}
	if op == miscMemoryFill || op == miscTableFill {
		f.branches += 4 // wazero compiles each to a loop
	}
	f.out = append(f.out, opMisc, byte(op))
	switch op {
	case miscMemoryInit:
		f.copyIndex(sectionDataCount)
		f.copyMemoryIndex()
	case miscDataDrop:
		f.copyIndex(sectionDataCount)
	case miscMemoryCopy:
		f.copyMemoryIndex()
		f.copyMemoryIndex()
	case miscMemoryFill:
		f.copyMemoryIndex()
	case miscTableInit:
		f.copyIndex(sectionElement)
		f.copyIndex(sectionTable)
	case miscElemDrop:
		f.copyIndex(sectionElement)
	case miscTableCopy:
		f.copyIndex(sectionTable)
		f.copyIndex(sectionTable)
	case miscTableGrow:
		// The table's maximum bounds the work of all growth together.
		f.copyIndex(sectionTable)
		f.owed += growCost
	case miscTableSize:
		f.copyIndex(sectionTable)
		f.push(1)
	case miscTableFill:
		f.copyIndex(sectionTable)
	default:
		if op > miscLastTruncation {
			f.r.fail("0xfc %d is not an instruction of WebAssembly 2.0", op)
		}
	}
}

func (f *function) vector() {
	op := f.r.unpadded()
	f.out = appendU32(f.out, op)
	switch {
	case op <= vectorLastMemory, op > vectorLastMemLane && op <= vectorLastZeroedLoad:
		f.memoryArgument()
	case op == vectorConst:
		f.out = append(f.out, f.r.bytes(16)...)
		f.push(1)
	case op == vectorShuffle:
		f.out = append(f.out, f.r.bytes(16)...)
	case op >= vectorFirstLane && op <= vectorLastLane:
		f.out = append(f.out, f.r.byte())
	case op >= vectorFirstMemLane && op <= vectorLastMemLane:
		f.memoryArgument()
		f.out = append(f.out, f.r.byte())
	case op > vectorLast:
		f.r.unsupported("relaxed SIMD")
	}
}
