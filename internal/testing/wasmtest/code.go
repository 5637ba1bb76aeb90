package wasmtest

import "slices"

// Code is a run of instructions.
type Code = []byte

// The instructions that have no immediates, or always the same.
var (
	Unreachable = Code{0x00}
	End         = Code{0x0b}
	Return      = Code{0x0f}
	Drop        = Code{0x1a}
	Load        = Code{0x28, 2, 0}
	Store       = Code{0x36, 2, 0}
	MemorySize  = Code{0x3f, 0}
	MemoryGrow  = Code{0x40, 0}
	Eqz         = Code{0x45}
	Add         = Code{0x6a}
	Sub         = Code{0x6b}
	Mul         = Code{0x6c}
	And         = Code{0x71}
	NullFunc    = Code{0xd0, 0x70}
	MemoryCopy  = Code{0xfc, 10, 0, 0}
	MemoryFill  = Code{0xfc, 11, 0}
	TableGrow   = Code{0xfc, 15, 0}
	TableFill   = Code{0xfc, 17, 0}
)

// Seq joins runs of instructions.
func Seq(code ...Code) Code { return slices.Concat(code...) }

// Const is i32.const, padded to five bytes as linkers leave it.
func Const(n int32) Code {
	return Code{0x41, byte(n) | 0x80, byte(n>>7) | 0x80, byte(n>>14) | 0x80, byte(n>>21) | 0x80, byte(n>>28) & 0x7f}
}

func indexed(op byte) func(uint32) Code {
	return func(index uint32) Code { return append(Code{op}, U32(index)...) }
}

// The instructions that take one index.
var (
	Br        = indexed(0x0c)
	BrIf      = indexed(0x0d)
	Call      = indexed(0x10)
	Get       = indexed(0x20)
	Set       = indexed(0x21)
	Tee       = indexed(0x22)
	GlobalGet = indexed(0x23)
	GlobalSet = indexed(0x24)
	RefFunc   = indexed(0xd2)
)

func enclosing(op byte) func(...Code) Code {
	return func(body ...Code) Code { return Seq(Code{op, 0x40}, Seq(body...), End) }
}

// The blocks, with no parameters or results.
var (
	Block = enclosing(0x02)
	Loop  = enclosing(0x03)
	If    = enclosing(0x04)
)

// Forever repeats body, and may end a function of any type.
func Forever(body ...Code) Code { return Seq(Loop(Seq(body...), Br(0)), Unreachable) }

// Times runs body n times, counting a local down to zero.
func Times(local uint32, n int32, body ...Code) Code {
	return Seq(Const(n), Set(local), Loop(Seq(body...), Get(local), Const(1), Sub, Tee(local), BrIf(0)))
}

// Reply has a hook write words at out, and return result.
func Reply(result int32, words ...int32) Code {
	var code Code
	for i, word := range words {
		code = Seq(code, Get(1), Const(int32(4*i)), Add, Const(word), Store)
	}
	return Seq(code, Const(result))
}
