package wasmguard_test

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
	. "github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

// run meters the module and calls its export "main".
func run(t rapid.TB, module Module, budget int64, argument uint64) (*testSandbox, []uint64, error) {
	metered, err := admit(module.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	h, err := newTestSandbox(metered, budget)
	defer h.close()
	if err == nil {
		err = h.start()
	}
	if err != nil {
		t.Fatal(err)
	}
	results, err := h.call("main", argument)
	return h, results, err
}

func TestRunawaysAreStopped(t *testing.T) {
	halve := Seq(Get(0), Const(1), Sub, Call(0), Drop)
	table := Vector([]byte{0x70, 0, 100})
	for name, c := range map[string]struct {
		module Module
		want   error
	}{
		"loop":               {moduleOf(unary("main", Forever())), errOutOfFuel},
		"br_table loop":      {moduleOf(unary("main", Loop(Const(0), Code{0x0e, 0, 0}), Unreachable)), errOutOfFuel},
		"recursion":          {moduleOf(unary("main", Get(0), Call(0))), errTooDeep},
		"indirect recursion": {moduleOf(unary("main", Get(0), Const(0), Code{0x11, TypeUnary, 0})).With(TableSection, table).With(ElementSection, Code{1, 0}, Const(0), End, Code{1, 0}), errTooDeep},
		"exponential":        {moduleOf(unary("main", Get(0), If(halve, halve), Const(0))), errOutOfFuel},
		"constant fill":      {moduleOf(unary("main", Times(1, 100, Const(0), Const(0), Const(65536), MemoryFill), Const(0))), errOutOfFuel},
		"variable copy":      {moduleOf(unary("main", Const(65536), Set(0), Times(1, 100, Const(0), Const(0), Get(0), MemoryCopy), Const(0))), errOutOfFuel},
		"longest fill":       {moduleOf(unary("main", Const(0), Const(0), Const(-1), MemoryFill, Const(0))), errOutOfFuel},
		"longest variable":   {moduleOf(unary("main", Const(0), NullFunc, Const(-1), Tee(0), TableFill, Const(0))).With(TableSection, table), errOutOfFuel},
		"growing":            {moduleOf(unary("main", Times(1, 10_000, Const(0), MemoryGrow, Drop), Const(0))), errOutOfFuel},
	} {
		if _, _, err := run(t, c.module, 1_000_000, 60); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestDepthCountsFramesByTheirSize(t *testing.T) {
	descend := Seq(Get(0), If(Get(0), Const(1), Sub, Call(0), Drop), Const(0))
	for _, c := range []struct {
		locals uint32
		depth  uint64
		want   error
	}{
		{0, wasmguard.MaxDepth - 1, nil},
		{0, wasmguard.MaxDepth, errTooDeep},
		{5000, 300, nil},
		{5000, 500, errTooDeep},
	} {
		module := moduleOf(Func{Name: "main", Type: TypeUnary, Locals: c.locals, Code: descend})
		if _, _, err := run(t, module, 1<<40, c.depth); !errors.Is(err, c.want) {
			t.Errorf("%d frames of %d locals: got %v, want %v", c.depth+1, c.locals, err, c.want)
		}
	}
}

func TestMemoryAndTablesStopGrowing(t *testing.T) {
	untilRefused := func(grow Code) Code { return Loop(grow, Const(1), Add, BrIf(0)) }
	for name, c := range map[string]struct {
		module Module
		want   uint64
	}{
		"memory":          {moduleOf(unary("main", untilRefused(Seq(Const(341), MemoryGrow)), MemorySize)), wasmguard.MaxMemoryBytes / pageBytes},
		"its own maximum": {moduleOf(unary("main", untilRefused(Seq(Const(1), MemoryGrow)), MemorySize)).With(MemorySection, Code{1, 1, 1, 5}), 5},
		"table":           {moduleOf(unary("main", untilRefused(Seq(NullFunc, Const(1<<15), TableGrow)), Code{0xfc, 16, 0})).With(TableSection, Code{1, 0x70, 0, 0}), 1 << 17},
	} {
		if _, size, err := run(t, c.module, 1<<30, 0); err != nil || size[0] != c.want {
			t.Errorf("%s: grew to %v (%v), want %d", name, size, err, c.want)
		}
	}
}

// A program is random control flow in which each stretch of work adds its length to the global.
type program struct {
	t      *rapid.T
	callee uint32
	loops  uint32
}

func (p *program) work() Code {
	pairs := rapid.SampledFrom([]int{0, 1, 20, 55, 60, 300}).Draw(p.t, "work")
	return Seq(slices.Repeat(Seq(Get(0), Drop), pairs), GlobalGet(0), Const(int32(2*pairs+4)), Add, GlobalSet(0))
}

// statements branch only to exits: the labels, innermost first, that are not a loop's.
func (p *program) statements(exits []uint32, depth int) (code Code) {
	inside := func(isExit bool) (labels []uint32) {
		if isExit {
			labels = append(labels, 0)
		}
		for _, label := range exits {
			labels = append(labels, label+1)
		}
		return labels
	}
	for range rapid.IntRange(1, 4).Draw(p.t, "statements") {
		coin := Seq(GlobalGet(0), Const(int32(2)<<rapid.IntRange(0, 3).Draw(p.t, "bit")), And)
		exit := func() uint32 { return rapid.SampledFrom(exits).Draw(p.t, "exit") }
		switch kind := rapid.IntRange(0, 8).Draw(p.t, "kind"); {
		case kind == 0 && depth > 0:
			code = Seq(code, Block(p.statements(inside(true), depth-1)))
		case kind == 1 && depth > 0:
			p.loops++
			counter := p.loops
			code = Seq(code, Times(counter, 9, p.statements(inside(false), depth-1)))
		case kind == 2 && depth > 0:
			code = Seq(code, coin, If(p.statements(inside(true), depth-1), Code{0x05}, p.statements(inside(true), depth-1)))
		case kind == 3 && depth > 0:
			code = Seq(code, coin, If(p.statements(inside(true), depth-1)))
		case kind == 4:
			code = Seq(code, coin, BrIf(exit()))
		case kind == 5:
			code = Seq(code, Block(coin, Code{0x0e, 1, 0}, U32(exit()+1)))
		case kind == 6 && p.callee != 0:
			code = Seq(code, Call(p.callee))
		case kind == 7:
			code = Seq(code, coin, If(p.work(), Return))
		}
		code = Seq(code, p.work())
	}
	return code
}

func TestFuelCoversTheWorkDone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		outer, inner := &program{t: t, callee: 2}, &program{t: t}
		outerCode, innerCode := outer.statements([]uint32{0}, 3), inner.statements([]uint32{0}, 1)
		module := moduleOf(unary("main", Call(1), GlobalGet(0)), Func{Locals: outer.loops + 1, Code: outerCode}, Func{Locals: inner.loops + 1, Code: innerCode})
		h, work, err := run(t, module, 1<<40, 0)
		if err != nil {
			t.Fatal(err)
		}
		if h.burnt < int64(work[0]) || h.burnt > 50*int64(work[0])+500 {
			t.Fatalf("%d instructions of work burnt %d fuel", work[0], h.burnt)
		}
		// One payment can cover a whole stretch of code that has no branch.
		if h.longestSlice > wasmguard.Slice+1000+int64(max(len(outerCode), len(innerCode))) {
			t.Fatalf("the guest burnt %d without returning to Go", h.longestSlice)
		}
		if err := compareWithOriginal(t, module.Bytes()); err != nil {
			t.Fatal(err)
		}
	})
}
