package wasmguard_test

import (
	"math"
	"slices"

	. "github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

func unary(name string, code ...Code) Func {
	return Func{Name: name, Type: TypeUnary, Locals: 2, Code: Seq(code...)}
}

func moduleOf(funcs ...Func) Module { return Module{Funcs: funcs, Pages: 1} }

// soundModules uses every kind of section, immediate and way out of a function.
func soundModules() map[string][]byte {
	const funcref, i32 = 0x70, 0x7f
	vector := func(fill byte) Code { return Seq(Code{0xfd, 12}, slices.Repeat(Code{fill}, 16)) }
	indirect := Code{0x11, TypeUnary, 0x80, 0x80, 0x80, 0x80, 0} // padded, as LLVM writes it
	double := unary("", Get(0), Get(0), Add)
	table := Vector([]byte{funcref, 0, 8})
	data := func(at int32, text string) []byte { return Seq(Code{0}, Const(at), End, Sized([]byte(text))) }
	readAll := moduleOf(unary("nothing", Const(0))) // memory is compared after each call
	modules := map[string]Module{
		"policy": Policy(Hook("grow", Reply(1, 40, 0, 7))),
		"recursion": moduleOf(unary("fibonacci",
			Get(0), Const(-2), And, Eqz, If(Get(0), Return),
			Get(0), Const(1), Sub, Call(0), Get(0), Const(2), Sub, Call(0), Add)),
		"ways out": moduleOf(double,
			unary("br", Const(1), Call(0), Br(0)),
			unary("br_if", Const(2), Call(0), Get(0), BrIf(0), Drop, Const(9)),
			unary("br_table", Code{0x02, i32}, Const(3), Call(0), Get(0), Code{0x0e, 1, 0, 1}, End, Const(1), Add),
			unary("return", Block(Loop(Const(7), Const(4), Call(0), Return)), Unreachable),
			unary("else", Get(0), Code{0x04, i32}, Const(1), Code{0x05}, Const(2), End),
			unary("trap", Const(1), Get(0), Code{0x6d})),
		"many values": moduleOf(
			Func{Name: "pair", Type: TypePair, Code: Seq(Get(0), Call(1), Const(5), Return)},
			unary("loop", Get(0), Code{0x03, TypeUnary}, Const(1), Add, Tee(1), Get(1), Const(15), And, BrIf(0), End)),
		"slices": moduleOf(unary("count", Times(1, 50_000, GlobalGet(0), Const(3), Add, GlobalSet(0)), GlobalGet(0))),
		"imports and a start": moduleOf(
			Func{Code: Seq(Const(1), Const(2), Const(3), Call(0))}, unary("log", Get(0), Get(0), Get(0), Call(0), Call(1), Const(0)),
		).Importing("test", "log", TypeLog).With(StartSection, U32(1)),
		"memory": moduleOf(
			unary("fill", Const(8), Const(0x55), Get(0), MemoryFill, Const(100), Const(8), Const(4), MemoryCopy, Const(100), Load),
			unary("init", Const(32), Const(0), Get(0), Code{0xfc, 8, 1, 0, 0xfc, 9, 1}, Const(32), Load),
			unary("grow", Get(0), MemoryGrow, Const(70_000), MemoryGrow, Add, MemorySize, Add),
		).With(DataCountSection, U32(2)).With(DataSection, Vector(Seq(Code{0}, Const(4), End, Sized([]byte("active"))), Seq(Code{1}, Sized([]byte("passive"))))),
		"data to join":     readAll.With(DataSection, Vector(data(4, "a"), data(5, "b"), data(9, ""), data(20, "c"), data(500, "far"))),
		"overlapping data": readAll.With(DataSection, Vector(data(4, "abcdef"), data(20, "g"), data(5, "h"), data(12, "i"))),
		"passive data":     readAll.With(DataSection, Vector(Seq(Code{1}, Sized([]byte("passive"))), data(4, "a"))),
		"tables": moduleOf(double,
			unary("a call", Const(21), Get(0), indirect),
			unary("b set", Const(3), RefFunc(1), Code{0x26, 0}, Const(3), Code{0x25, 0, 0xd1}),
			unary("c bulk", Const(0), RefFunc(1), Get(0), TableFill, Const(4), Const(0), Const(1), Code{0xfc, 12, 1, 0, 0xfc, 13, 1},
				Const(5), Const(4), Get(0), Code{0xfc, 14, 0, 0}, Const(4), Const(5), indirect),
			unary("d grow", NullFunc, Get(0), TableGrow, Code{0xfc, 16, 0}, Add),
		).Importing("test", "unused", TypeVoid).With(TableSection, table).With(ElementSection, Vector(
			Seq(Code{0}, Const(0), End, Vector(U32(1))),
			Seq(Code{5, funcref}, Vector(Seq(RefFunc(1), End), Seq(NullFunc, End))),
			Seq(Code{2, 0}, Const(7), End, Code{0}, Vector(U32(0))),
			Seq(Code{3, 0}, Vector(U32(2))))),
		"numbers": moduleOf(unary("mix",
			Code{0x42}, slices.Repeat(Code{0xff}, 9), Code{0x7f, 0xc2, 0xa7}, // i64 -1, extend8_s, wrap
			Code{0x43, 0, 0, 0x80, 0x7f, 0xfc, 0}, Code{0x44, 0, 0, 0, 0, 0, 0, 0xf0, 0x3f, 0xaa}, Code{0x1c, 1, i32},
		)).With(GlobalSection, Vector(
			Seq(Code{0x7e, 0, 0x42, 0x7f}, End), Seq(Code{0x7d, 1, 0x43, 1, 2, 3, 4}, End), Seq(Code{0x7c, 1, 0x44, 1, 2, 3, 4, 5, 6, 7, 8}, End),
			Seq(Code{0x7b, 0}, vector(1), End), Seq(Code{funcref, 0}, RefFunc(0), End))),
		"vectors": moduleOf(unary("lanes", // 3 and 11 would be loop and end, were an immediate misread
			Const(0), Get(0), vector(3), vector(11), Code{0xfd, 13}, slices.Repeat(Code{3, 17}, 8), Code{0xfd, 84, 0, 3, 11},
			vector(1), Code{0xfd, 0xae, 1}, Code{0xfd, 11, 4, 3}, Const(0), Code{0xfd, 92, 2, 3, 0xfd, 21, 3})),
		"names": moduleOf(double).With(CustomSection, Sized([]byte("name")), Code{0}, Sized(Sized([]byte("m"))),
			Code{1}, Sized(Vector(Seq(U32(0), Sized([]byte("double")))))),
		"false name lengths": moduleOf(double).With(CustomSection, Sized([]byte("name")), Code{1}, Sized(U32(math.MaxUint32))),
		"runaway":            moduleOf(unary("a", Const(1)), unary("b", Forever())),
		"no code":            {Raw: map[byte][]byte{CodeSection: nil, FunctionSection: nil}},
	}
	files := map[string][]byte{}
	for name, module := range modules {
		files[name] = module.Bytes()
	}
	return files
}
