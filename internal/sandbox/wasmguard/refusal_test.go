package wasmguard_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
	. "github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

type refusal struct {
	name string
	file []byte
	want string
}

func refusals() []refusal {
	huge := U32(math.MaxUint32)
	empty := moduleOf(Func{})
	with := func(section byte, content ...[]byte) []byte { return empty.With(section, content...).Bytes() }
	code := func(code ...Code) []byte { return moduleOf(Func{Code: Seq(code...)}).Bytes() }
	list := []refusal{
		{"empty", nil, "it is empty"},
		{"text", []byte(";; a policy\n(module)"), "wat2wasm"},
		{"ELF", []byte("\x7fELF\x02\x01\x01\x00"), "not a Wasm module"},
		{"component", []byte("\x00asm\x0d\x00\x01\x00"), "component"},
		{"too large", append([]byte(Header), make([]byte, wasmguard.MaxModuleBytes)...), "the limit for a module is 16.0 MiB"},
		{"false section length", Seq([]byte(Header), Code{DataSection}, huge), "data section, at byte 0xe: it declares 4294967295 bytes where 0 are left"},
		{"slack in a section", with(StartSection, U32(0), U32(0)), "1 bytes are left over"},
		{"unknown section", []byte(Header + "\x63\x00"), "99 is not the number of a section"},
		{"repeated section", []byte(Header + "\x01\x01\x00\x01\x01\x00"), "repeated or out of order"},
		{"false custom name", with(CustomSection, huge), "the length is false"},
		{"false segment length", with(DataSection, Code{1, 1}, huge), "the length is false"},
		{"false element count", with(ElementSection, Code{1, 1, 0}, huge), "table elements, and the limit"},
		{"false body length", with(CodeSection, Code{1}, huge), "bytes in one function"},
		{"false import name", with(ImportSection, Code{1}, huge), "bytes in a name"},
		{"false parameter count", with(TypeSection, Code{1, 0x60}, huge), "parameters, and the limit"},
		{"false data count", with(DataCountSection, huge), "data segments, and the limit"},
		{"false br_table", code(Code{0x0e}, huge), "targets in a br_table"},
		{"long number", with(StartSection, Code{0x80, 0x80, 0x80, 0x80, 0x10}), "does not fit in 32 bits"},
		{"long constant", code(Code{0x41, 0x80, 0x80, 0x80, 0x80, 0x30}), "does not fit in 32 bits"},
		{"missing code", with(CodeSection, Code{0}), "declares 1 functions and has the code of 0"},
		{"huge memory", with(MemorySection, Code{1, 0}, U32(1025)), "1025 pages of memory"},
		{"impossible memory", with(MemorySection, Code{1, 1, 2, 1}), "a maximum of 1 pages"},
		{"two memories", with(MemorySection, Code{2, 0, 1, 0, 1}), "2 memories"},
		{"huge table", with(TableSection, Code{1, 0x70, 0}, U32(1<<27)), "entries in a table"},
		{"2^32 locals", moduleOf(Func{Locals: math.MaxUint32}).Bytes(), "function 0, at byte"},
		{"locals that wrap", with(CodeSection, Vector(Sized(Seq(Code{2, 1, 0x7f}, huge, Code{0x7f}, End)))), "4294967296 locals"},
		{"many blocks", code(slices.Repeat(Block(), 10_001)), "blocks and branches"},
		{"locals across blocks", moduleOf(Func{Locals: 5000, Code: slices.Repeat(Block(), 1000)}).Bytes(), "too complex"},
		{"operands across blocks", code(slices.Repeat(GlobalGet(0), 5000), slices.Repeat(Block(), 1000), Unreachable), "too complex"},
		{"nested loops", code(slices.Repeat(Code{0x03, 0x40}, 65)), "65 nested loops"},
		{"conversions", code(Const(0), slices.Repeat(Code{0xb3, 0xa9}, 10_000), Drop), "too complex"},
		{"many complex functions", moduleOf(slices.Repeat([]Func{{Locals: 4000, Code: slices.Repeat(Block(), 100)}}, 70)...).Bytes(), "the module is too complex"},
		{"imported memory", with(ImportSection, Vector(Seq(Sized([]byte("env")), Sized([]byte("memory")), Code{2, 0, 1}))), `"env.memory", which is not a function`},

		{"importing the meter", empty.Importing(wasmguard.MeterModule, wasmguard.Refuel, TypeVoid).Bytes(), "the sandbox's own"},
		{"posing as the meter", moduleOf(Func{Name: wasmguard.FuelGlobal}).Bytes(), "is taken"},
		{"setting the fuel", code(Const(1<<30), GlobalSet(1)), "global 1 does not exist"},
		{"exporting the fuel", with(ExportSection, Vector(Seq(Sized([]byte("g")), Code{3, 1}))), "global 1 does not exist"},
		{"leaping past the depth's return", code(Br(1)), "label 1 does not exist"},
		{"closing the wrapper", code(End, Forever()), "goes on after its end"},
		{"using an added type", code(Code{0x02, TypePair + 1}, End), "block type 6 does not exist"},
		{"undeclared reference", code(RefFunc(0), Drop), "not declared"},
		// wazero would read this v128.const as i16x8.shr_s and unreachable, and then its bytes as an unmetered loop.
		{"hidden loop", code(Code{0xfd, 0x8c, 0}, Code{0x03, 0x40, 0x0c, 0, 0x0b}, slices.Repeat(Code{1}, 11), Drop), "padded"},
		{"padded memory", code(Code{0x3f, 0x80, 0}, Drop), "padded"},
		{"stray else", code(Code{0x05}), "an else has no if"},

		{"threads", with(MemorySection, Code{1, 3, 1, 1}), "shared memory"},
		{"memory64", with(MemorySection, Code{1, 4, 1}), "64-bit"},
		{"atomics", code(Code{0xfe, 3, 0}), "atomics"},
		{"tail call", code(Code{0x12, 0}), "tail calls"},
		{"exceptions", code(Code{0x08, 0}), "exception handling"},
		{"relaxed SIMD", code(Code{0xfd, 0x80, 2}), "relaxed SIMD"},
		{"extended constant", with(GlobalSection, Code{1, 0x7f, 0}, Const(1), Const(1), Add, End), "extended constant"},
		{"no such instruction", code(Code{0xff}), "0xff is not an instruction"},
	}
	for _, section := range []byte{
		TypeSection, ImportSection, FunctionSection, TableSection, GlobalSection, ExportSection, ElementSection, CodeSection, DataSection,
	} {
		list = append(list, refusal{"false count", with(section, huge), "it has 4294967295 "})
	}
	return list
}

func admit(file []byte) ([]byte, error) {
	m, err := wasmguard.Parse(file)
	if err != nil {
		return nil, err
	}
	return m.Meter()
}

func TestRefusals(t *testing.T) {
	for _, r := range refusals() {
		if _, err := admit(r.file); err == nil || !strings.Contains(err.Error(), r.want) {
			t.Errorf("%s: got %v, want an error with %q", r.name, err, r.want)
		}
	}
}

func TestEveryTruncationIsRefusedOrWhole(t *testing.T) {
	for name, file := range soundModules() {
		refused := 0
		for end := range file {
			if compareWithOriginal(t, file[:end]) != nil {
				refused++
			}
		}
		const sections = 13 // a cut between two of them may leave a valid module
		if refused < len(file)-sections {
			t.Errorf("%s: only %d of %d truncations were refused", name, refused, len(file))
		}
	}
}
