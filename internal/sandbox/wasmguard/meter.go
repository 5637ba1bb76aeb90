package wasmguard

import "slices"

// The globals that follow the module's own.
const (
	globalFuel = iota
	globalDepth
	globalLength // holds a bulk instruction's length while it is paid for
	globalFirstReference
)

// A meter rewrites one module with the counters inserted.
type meter struct {
	*Module
	// references numbers the functions that code names in ref.func. wazero allocates at
	// each ref.func and never frees, so each becomes a read of a constant global.
	references       map[uint32]uint32
	referenceGlobals []byte
	// blockTypes numbers the added types, () -> results, by their results.
	blockTypes map[string]uint32
	addedTypes []byte

	totalComplexity uint64
}

// Meter checks the module's instructions, and returns it with the counters inserted.
func (m *Module) Meter() ([]byte, error) {
	mt := &meter{Module: m, references: map[uint32]uint32{}, blockTypes: map[string]uint32{}}
	refuelType := mt.typeReturning(nil)

	code := make([]byte, 0, len(m.file))
	f := function{meter: mt}
	for i, body := range m.bodies {
		var err error
		if code, err = f.rewrite(code, len(m.Imports)+i, body); err != nil {
			return nil, err
		}
	}

	sections := m.sections
	add := func(id, count int, items []byte) {
		s := sections[id]
		sections[id] = section{true, s.count + uint32(count), slices.Concat(s.items, items)}
	}
	add(sectionType, len(mt.blockTypes), mt.addedTypes)
	add(sectionImport, 1, appendU32(append(appendName(appendName(nil, MeterModule), Refuel), byte(Function)), refuelType))
	add(sectionGlobal, globalFirstReference+len(mt.references),
		slices.Concat(counter(Slice), counter(MaxDepth), counter(0), mt.referenceGlobals))
	add(sectionExport, 1, appendU32(append(appendName(nil, FuelGlobal), byte(Global)), mt.global(globalFuel)))
	add(sectionExport, 1, appendU32(append(appendName(nil, DepthGlobal), byte(Global)), mt.global(globalDepth)))
	sections[sectionCode].items = code
	sections[sectionData] = m.joinedData()

	out := append(make([]byte, 0, len(m.file)+len(code)/2), header...)
	for _, id := range sectionOrder {
		if s := sections[id]; s.present {
			count := appendU32(nil, s.count)
			out = appendU32(append(out, id), uint32(len(count)+len(s.items)))
			out = append(append(out, count...), s.items...)
		}
	}
	if names := m.functionNames(); names != nil {
		out = appendSized(append(out, sectionCustom), names)
	}
	return out, nil
}

func counter(initial int64) []byte {
	const mutable = 1
	return append(appendSigned([]byte{typeI32, mutable, opI32Const}, initial), opEnd)
}

func (mt *meter) global(added uint32) uint32 { return uint32(mt.count(sectionGlobal)) + added }

func (mt *meter) typeReturning(results []byte) uint32 {
	index, known := mt.blockTypes[string(results)]
	if !known {
		index = uint32(len(mt.types) + len(mt.blockTypes))
		mt.blockTypes[string(results)] = index
		mt.addedTypes = appendSized(append(mt.addedTypes, typeFunction, 0), results)
	}
	return index
}

func (mt *meter) referenceGlobal(function uint32) uint32 {
	index, known := mt.references[function]
	if !known {
		index = mt.global(globalFirstReference + uint32(len(mt.references)))
		mt.references[function] = index
		const constant = 0
		mt.referenceGlobals = append(mt.referenceGlobals, typeFuncRef, constant, opRefFunc)
		mt.referenceGlobals = append(appendU32(mt.referenceGlobals, mt.renumber(function)), opEnd)
	}
	return index
}
