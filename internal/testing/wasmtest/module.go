// Package wasmtest builds Wasm modules for tests, sound and hostile alike.
// It shares no code with the rewriter that they are used to test.
package wasmtest

import (
	"encoding/binary"
	"maps"
	"slices"
)

// The numbers of the sections.
const (
	CustomSection = iota
	TypeSection
	ImportSection
	FunctionSection
	TableSection
	MemorySection
	GlobalSection
	ExportSection
	StartSection
	ElementSection
	CodeSection
	DataSection
	DataCountSection
)

// The types that every Module has, by index.
const (
	TypeVoid  = iota // ()
	TypeUnary        // (i32) -> i32
	TypeHook         // (i32, i32) -> i32
	TypeLog          // (i32, i32, i32)
	TypeWASI4        // (i32, i32, i32, i32) -> i32
	TypePair         // (i32) -> i32, i32
)

// Header starts every module.
const Header = "\x00asm\x01\x00\x00\x00"

// An Import is a function of the host. Imports are numbered before Funcs.
type Import struct {
	Module, Name string
	Type         byte
}

// A Func is exported if it has a Name. Its Code has no final end.
type Func struct {
	Name   string
	Type   byte
	Locals uint32 // of type i32, after the parameters
	Code   Code
}

// A Module exports its memory, and has one mutable i32 global.
type Module struct {
	Imports []Import
	Funcs   []Func
	Pages   uint32
	// Raw gives the whole content of sections, in place of what would be built.
	Raw map[byte][]byte
}

// Scratch is where a Policy's buffer lies, and so its replies.
const Scratch = 1 << 16

// Policy is the least module that loads, with funcs added as its first functions.
// One that has the name of a required export replaces it.
func Policy(funcs ...Func) Module {
	for _, required := range []Func{
		{Name: "gpupolicy_abi_v1"},
		{Name: "gpupolicy_buffer", Type: TypeUnary, Code: Const(Scratch)},
		Hook("init", Const(0)),
	} {
		if !slices.ContainsFunc(funcs, func(f Func) bool { return f.Name == required.Name }) {
			funcs = append(funcs, required)
		}
	}
	return Module{Funcs: funcs, Pages: 17}
}

// Hook is the export gpupolicy_name, with one local.
func Hook(name string, code ...Code) Func {
	return Func{Name: "gpupolicy_" + name, Type: TypeHook, Locals: 1, Code: slices.Concat(code...)}
}

// With returns the module with a section's content replaced.
func (m Module) With(section byte, content ...[]byte) Module {
	raw := map[byte][]byte{}
	maps.Copy(raw, m.Raw)
	raw[section] = slices.Concat(content...)
	m.Raw = raw
	return m
}

// WithData returns the module with bytes at an address.
func (m Module) WithData(at int32, data []byte) Module {
	return m.With(DataSection, []byte{1, 0}, Const(at), End, Sized(data))
}

// Importing returns the module with one more import.
func (m Module) Importing(module, name string, signature byte) Module {
	m.Imports = append(slices.Clip(m.Imports), Import{module, name, signature})
	return m
}

// Bytes encodes the module.
func (m Module) Bytes() []byte {
	const i32 = 0x7f
	var types, imports, functions, bodies [][]byte
	for _, shape := range [][2]int{{0, 0}, {1, 1}, {2, 1}, {3, 0}, {4, 1}, {1, 2}} {
		types = append(types, slices.Concat([]byte{0x60}, Sized(slices.Repeat([]byte{i32}, shape[0])), Sized(slices.Repeat([]byte{i32}, shape[1]))))
	}
	for _, i := range m.Imports {
		imports = append(imports, slices.Concat(Sized([]byte(i.Module)), Sized([]byte(i.Name)), []byte{0, i.Type}))
	}
	exports := [][]byte{append(Sized([]byte("memory")), 2, 0)}
	for i, f := range m.Funcs {
		functions = append(functions, []byte{f.Type})
		bodies = append(bodies, Sized(slices.Concat([]byte{1}, U32(f.Locals), []byte{i32}, f.Code, End)))
		if f.Name != "" {
			exports = append(exports, slices.Concat(Sized([]byte(f.Name)), []byte{0}, U32(uint32(len(m.Imports)+i))))
		}
	}
	sections := map[byte][]byte{
		TypeSection: Vector(types...), ImportSection: Vector(imports...), FunctionSection: Vector(functions...),
		MemorySection: Vector(append([]byte{0}, U32(m.Pages)...)), GlobalSection: Vector(slices.Concat([]byte{i32, 1}, Const(0), End)),
		ExportSection: Vector(exports...), CodeSection: Vector(bodies...),
	}
	maps.Copy(sections, m.Raw)
	file := []byte(Header)
	for _, id := range []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 10, 11, 0} {
		if content := sections[id]; content != nil {
			file = append(append(file, id), Sized(content)...)
		}
	}
	return file
}

// U32 encodes an unsigned number.
func U32(n uint32) []byte { return binary.AppendUvarint(nil, uint64(n)) }

// Sized puts the length of content before it.
func Sized(content []byte) []byte { return append(U32(uint32(len(content))), content...) }

// Vector puts the number of items before them.
func Vector(items ...[]byte) []byte {
	return append(U32(uint32(len(items))), slices.Concat(items...)...)
}
