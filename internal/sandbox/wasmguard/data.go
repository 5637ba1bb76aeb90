package wasmguard

const (
	passiveAddress = -1
	// maxGap is the longest run of zeros that is written out to join two segments.
	maxGap = 64
)

// readData reads one data segment. The address of a passive one is passiveAddress.
func (m *Module) readData(r *reader) (address int64, content []byte) {
	const passive, namesMemory = 1, 2
	form := r.u32()
	switch {
	case form > namesMemory:
		r.fail("%d is not a form of data segment", form)
	case form == passive:
		return passiveAddress, r.bytes(r.u32())
	case form == namesMemory:
		r.index(m.count(sectionMemory), "memory")
	}
	if r.byte() != opI32Const {
		r.fail("the address of a data segment is not an i32 constant")
	}
	address = int64(uint32(r.signed(32)))
	r.endConstant()
	return address, r.bytes(r.u32())
}

// joinedData is the data section with neighbouring segments joined. Go's linker cuts data at
// every few zeros, into tens of thousands of segments, and wazero allocates for each at every start.
// Segments are joined only if they are in ascending order and code cannot refer to them by index.
func (m *Module) joinedData() section {
	original := m.sections[sectionData]
	if m.sections[sectionDataCount].present {
		return original
	}
	joined := section{present: original.present}
	var start int64
	var run []byte
	flush := func() {
		joined.count++
		joined.items = appendSigned(append(joined.items, 0, opI32Const), int64(int32(start)))
		joined.items = appendSized(append(joined.items, opEnd), run)
	}
	r := &reader{data: original.items, end: len(original.items)}
	for i := range original.count {
		address, content := m.readData(r)
		switch gap := address - start - int64(len(run)); {
		case gap < 0:
			return original
		case i == 0:
			start = address
		case gap > maxGap:
			flush()
			start, run = address, run[:0]
		default:
			run = append(run, make([]byte, gap)...)
		}
		run = append(run, content...)
	}
	if original.count > 0 {
		flush()
	}
	return joined
}
