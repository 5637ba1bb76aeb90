package wasmguard

// SafeForWazero is the original, but for what would let it take this process down unguarded:
// its custom sections, whose lengths wazero trusts, and the bounds of its tables.
func (m *Module) SafeForWazero() []byte {
	file := []byte(header)
	for r := m.reader(span{len(header), len(m.file)}); r.more(); {
		id := r.byte()
		content := r.bytes(r.u32())
		if id == sectionTable {
			content = append(appendU32(nil, m.sections[id].count), m.sections[id].items...)
		}
		if id != sectionCustom {
			file = appendSized(append(file, id), content)
		}
	}
	return file
}
