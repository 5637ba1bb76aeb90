package wasmguard

import "math"

func (m *Module) readSection(r *reader, id byte) {
	s := &m.sections[id]
	s.present = true
	// copied is for a vector whose items stay as they are.
	copied := func(limit int, what string, read func()) {
		s.count = r.atMost(limit, what)
		start := r.pos
		for i := uint32(0); i < s.count && r.err == nil; i++ {
			read()
		}
		s.items = r.data[start:r.pos:r.pos]
	}
	rewritten := func(limit int, what string, read func(*reader, []byte) []byte) {
		s.count = r.each(limit, what, func() { s.items = read(r, s.items) })
	}
	switch id {
	case sectionCustom:
		if string(r.bytes(r.u32())) == "name" {
			m.names = span{r.pos, r.end}
		}
		r.pos = r.end
	case sectionType:
		copied(maxTypes, "types", func() { m.types = append(m.types, r.signature()) })
	case sectionImport:
		copied(maxImports, "imports", func() { m.readImport(r) })
	case sectionFunction:
		copied(maxFunctions, "functions", func() { m.functions = append(m.functions, r.index(len(m.types), "type")) })
	case sectionTable:
		rewritten(maxTables, "tables", readTable)
	case sectionMemory:
		rewritten(1, "memories", readMemory)
	case sectionGlobal:
		rewritten(maxGlobals, "globals", m.readGlobal)
	case sectionExport:
		rewritten(maxExports, "exports", m.readExport)
	case sectionStart:
		s.count = m.renumber(r.index(len(m.functions), "function"))
	case sectionElement:
		rewritten(maxElemSegments, "element segments", m.readElements)
	case sectionDataCount:
		s.count = r.atMost(maxDataSegments, "data segments")
	case sectionCode:
		r.allow(uint64(r.end-r.pos), maxCodeBytes, "bytes of code")
		s.count = r.each(maxFunctions, "functions", func() {
			body := r.bytes(r.atMost(maxFunctionBytes, "bytes in one function"))
			m.bodies = append(m.bodies, span{r.pos - len(body), r.pos})
		})
	case sectionData:
		copied(maxDataSegments, "data segments", func() { m.readData(r) })
	}
}

func (m *Module) readImport(r *reader) {
	module, name := r.name(), r.name()
	if Kind(r.byte()) != Function {
		r.fail("it imports %q, which is not a function: a policy defines its own memory, tables and globals", module+"."+name)
	}
	if module == MeterModule {
		r.fail("it imports from %q, which is the sandbox's own", module)
	}
	if index := r.index(len(m.types), "type"); r.err == nil {
		m.functions = append(m.functions, index)
		m.Imports = append(m.Imports, Import{module, name, m.types[index]})
	}
}

func readTable(r *reader, out []byte) []byte {
	return r.limits(append(out, r.referenceType()), maxTableSize, math.MaxUint32, "entries in a table")
}

func readMemory(r *reader, out []byte) []byte {
	return r.limits(out, MaxMemoryBytes/pageBytes, 1<<32/pageBytes, "pages of memory (64 KiB each)")
}

func (m *Module) readGlobal(r *reader, out []byte) []byte {
	valueType, mutable := r.valueType(), r.byte()
	if mutable > 1 {
		r.fail("%#x says neither mutable nor constant", mutable)
	}
	return m.readConstant(r, append(out, valueType, mutable))
}

func (m *Module) readExport(r *reader, out []byte) []byte {
	name, export := r.name(), Export{Kind: Kind(r.byte())}
	if _, twice := m.Exports[name]; twice || name == FuelGlobal || name == DepthGlobal {
		r.fail("the name %q is taken", name)
	}
	var index uint32
	switch export.Kind {
	case Function:
		if index = m.readReference(r); r.err == nil {
			export.Signature = m.types[m.functions[index]]
		}
		index = m.renumber(index)
	case Table:
		index = r.index(m.count(sectionTable), "table")
	case Memory:
		index = r.index(m.count(sectionMemory), "memory")
	case Global:
		index = r.index(m.count(sectionGlobal), "global")
	default:
		r.fail("%q is of an unknown kind", name)
	}
	m.Exports[name] = export
	return appendU32(append(appendName(out, name), byte(export.Kind)), index)
}

func (m *Module) readReference(r *reader) uint32 {
	function := r.index(len(m.functions), "function")
	m.referenced[function] = true
	return function
}

func (m *Module) readElements(r *reader, out []byte) []byte {
	const notActive, namesTable, expressions = 1, 2, 4
	form := r.u32()
	if form > 7 {
		r.fail("%d is not a form of element segment", form)
	}
	out = append(out, byte(form))
	if form&notActive == 0 {
		if form&namesTable != 0 {
			out = appendU32(out, r.index(m.count(sectionTable), "table"))
		}
		out = m.readConstant(r, out)
	}
	switch {
	case form&(notActive|namesTable) == 0:
	case form&expressions != 0:
		out = append(out, r.referenceType())
	default:
		out = append(out, r.byte())
	}
	n := r.u32()
	m.elements += uint64(n)
	r.allow(m.elements, maxElements, "table elements")
	out = appendU32(out, n)
	for i := uint32(0); i < n && r.err == nil; i++ {
		if form&expressions != 0 {
			out = m.readConstant(r, out)
		} else {
			out = appendU32(out, m.renumber(m.readReference(r)))
		}
	}
	return out
}

// readConstant reads a constant expression. None may read a global, since that
// would have to be an imported one.
func (m *Module) readConstant(r *reader, out []byte) []byte {
	op := r.byte()
	out = append(out, op)
	switch op {
	case opI32Const:
		out = appendSigned(out, r.signed(32))
	case opI64Const:
		out = appendSigned(out, r.signed(64))
	case opF32Const:
		out = append(out, r.bytes(4)...)
	case opF64Const:
		out = append(out, r.bytes(8)...)
	case opRefNull:
		out = append(out, r.referenceType())
	case opRefFunc:
		out = appendU32(out, m.renumber(m.readReference(r)))
	case opVector:
		if r.unpadded() != vectorConst {
			r.fail("a vector instruction is not a constant")
		}
		out = append(append(out, vectorConst), r.bytes(16)...)
	default:
		r.fail("instruction %#x is not a constant", op)
	}
	r.endConstant()
	return append(out, opEnd)
}

func (r *reader) endConstant() {
	if r.byte() != opEnd {
		r.unsupported("a constant of several instructions (extended constant expressions)")
	}
}

// functionNames is a name section that holds the functions' names alone, for
// the text of a trap. A malformed section is ignored, as the standard requires.
func (m *Module) functionNames() []byte {
	const subsection = 1
	var items []byte
	var count uint32
	r := m.reader(m.names)
	for r.more() && count == 0 {
		if id := r.byte(); id != subsection {
			r.bytes(r.u32())
			continue
		}
		r.within(r.u32(), func() {
			count = r.each(len(m.functions), "names", func() {
				items = appendU32(items, m.renumber(r.index(len(m.functions), "function")))
				items = appendName(items, r.name())
			})
		})
	}
	if r.err != nil || count == 0 {
		return nil
	}
	return appendSized(append(appendName(nil, "name"), subsection), append(appendU32(nil, count), items...))
}
