// Package wasmguard admits a Wasm module that nobody trusts, and rewrites it so
// that it cannot run away.
//
//  1. Parse checks every declared length, count and size against the bytes that
//     are there and against limits.go, before a runtime allocates by them.
//  2. Meter reads every instruction, and writes the module again with fuel and
//     call-depth counters and with a maximum on its memory and tables.
//     Of the custom sections, only the functions' names are kept.
//
// Types are left for the runtime's validator to check: what is inserted neither
// breaks a valid module nor mends an invalid one.
//
// The result imports one more function, Refuel, and calls it when either counter
// is below zero. Package wasmvm then sets a new Slice of fuel, or ends the call.
package wasmguard

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// The names that a metered module gains. The original may use none of them.
const (
	// MeterModule is where Refuel is imported from.
	MeterModule = "gpupolicy:meter"
	// Refuel takes and returns nothing.
	Refuel = "refuel"
	// FuelGlobal is an i32: what is left of the slice.
	FuelGlobal = "gpupolicy:fuel"
	// DepthGlobal is an i32: what is left of MaxDepth.
	DepthGlobal = "gpupolicy:depth"
)

const header = "\x00asm\x01\x00\x00\x00"

const (
	sectionCustom = iota
	sectionType
	sectionImport
	sectionFunction
	sectionTable
	sectionMemory
	sectionGlobal
	sectionExport
	sectionStart
	sectionElement
	sectionCode
	sectionData
	sectionDataCount
	sectionTag
)

var (
	sectionNames = [...]string{"custom", "type", "import", "function", "table", "memory", "global", "export", "start", "element", "code", "data", "data count"}
	sectionOrder = []byte{
		sectionType, sectionImport, sectionFunction, sectionTable, sectionMemory, sectionGlobal,
		sectionExport, sectionStart, sectionElement, sectionDataCount, sectionCode, sectionData,
	}
)

// An Import is a function that the module needs. Nothing else may be imported.
type Import struct {
	Module, Name string
	Signature    Signature
}

// An Export is something that the module offers.
type Export struct {
	Kind      Kind
	Signature Signature // of a function
}

// A Kind says what an export is.
type Kind byte

// The kinds, as the binary format numbers them.
const (
	Function Kind = iota
	Table
	Memory
	Global
)

// A Module has passed every check but those of its instructions.
type Module struct {
	Imports []Import
	Exports map[string]Export

	file       []byte
	sections   [len(sectionNames)]section
	types      []Signature
	functions  []uint32        // each function's type, imports first
	referenced map[uint32]bool // the functions that code may name in ref.func
	elements   uint64
	bodies     []span
	names      span
}

// A section is a vector, already in the form that the metered module needs.
// The start and data count sections are a lone number, which count holds.
type section struct {
	present bool
	count   uint32
	items   []byte
}

type span struct{ start, end int }

// Parse checks a module's sections. It keeps file, which must not change.
func Parse(file []byte) (*Module, error) {
	if err := checkHeader(file); err != nil {
		return nil, err
	}
	m := &Module{file: file, Exports: map[string]Export{}, referenced: map[uint32]bool{}}
	r := m.reader(span{len(header), len(file)})
	for last := -1; r.more(); {
		r.place = "next section"
		id := r.byte()
		rank := slices.Index(sectionOrder, id)
		switch {
		case id == sectionCustom:
		case id == sectionTag:
			r.unsupported("exception handling")
		case rank < 0:
			r.fail("%d is not the number of a section", id)
		case rank <= last:
			r.fail("the %s section is repeated or out of order", sectionNames[id])
		default:
			last = rank
		}
		if r.err == nil {
			r.place = sectionNames[id] + " section"
			r.within(r.u32(), func() { m.readSection(r, id) })
		}
	}
	if declared := len(m.functions) - len(m.Imports); r.err == nil && declared != len(m.bodies) {
		return nil, fmt.Errorf("it declares %d functions and has the code of %d: is the file cut short?", declared, len(m.bodies))
	}
	if r.err != nil {
		return nil, r.err
	}
	return m, nil
}

// Size is the bytes of the original file.
func (m *Module) Size() int { return len(m.file) }

func (m *Module) reader(s span) *reader {
	return &reader{data: m.file, pos: s.start, end: s.end, function: -1}
}

func (m *Module) count(section int) int { return int(m.sections[section].count) }

// renumber gives a function's index once Refuel is inserted after the module's own imports.
func (m *Module) renumber(function uint32) uint32 {
	if int(function) >= len(m.Imports) {
		return function + 1
	}
	return function
}

func checkHeader(file []byte) error {
	switch {
	case len(file) > MaxModuleBytes:
		return fmt.Errorf("it is %s, and the limit for a module is %s", units.Size(uint64(len(file))), units.Size(MaxModuleBytes))
	case bytes.HasPrefix(file, []byte(header)):
		return nil
	case len(file) == 0:
		return errors.New("it is empty, not a Wasm module")
	case bytes.HasPrefix([]byte(header), file):
		return errors.New("it is cut short inside the Wasm header")
	case bytes.HasPrefix(file, []byte(header[:4])):
		return errors.New("it is a Wasm component or of an unknown version: a policy is a core module of version 1")
	case bytes.Contains(file[:min(len(file), 4096)], []byte("(module")):
		return errors.New("it is Wasm text, not a binary module: assemble it with wat2wasm")
	}
	return fmt.Errorf("it is not a Wasm module: it starts with %q, not \"\\x00asm\"", file[:min(len(file), 4)])
}
