package wasmguard

// A unit of fuel is about one instruction.
//
// Paying in every basic block would double a Go guest's code, and paying for a whole
// loop body at once would overcharge it many times, since a Go function is one loop
// around a switch. So the rewriter follows the longest path that is not yet paid for:
// a function's entry pays for the longest that ends in a return, a loop's head for the
// longest that leads to it, and a path that grows past maxOwed pays where it is.
// No instruction goes unpaid, and no payment is more than maxOwed too much.
const (
	maxOwed = 128

	paymentCost = 4   // the inserted instructions themselves
	callCost    = 4   // with one more for each parameter and result
	growCost    = 256 // memory.grow and table.grow return to Go
	bulkCost    = 8   // with one more for every two bytes or table entries
)

// A loop's cost is known only at its end, so it is written at a fixed width.
// Two bytes hold any cost, since a branch never owes more than maxOwed.
const loopCostBytes = 2

// settle pays for the path so far if it has grown long. It runs before each branch
// or call, so that little unpaid fuel is carried from one basic block to the next.
func (f *function) settle() {
	if f.owed > maxOwed {
		f.out = f.appendCheck(f.appendPayment(f.out, f.owed+paymentCost))
		f.owed = 0
	}
}

// payAtLoopHead returns where in f.out the cost goes.
func (f *function) payAtLoopHead() int {
	f.out = append(f.appendGlobal(f.out, opGlobalGet, globalFuel), opI32Const)
	at := len(f.out)
	f.out = append(f.out, make([]byte, loopCostBytes)...)
	f.out = f.appendCheck(f.appendGlobal(append(f.out, opI32Sub), opGlobalSet, globalFuel))
	return at
}

func (f *function) setLoopCost(at, owed int) {
	cost := owed + paymentCost
	f.out[at], f.out[at+1] = byte(cost)|0x80, byte(cost>>7)
}

// payForLength pays for a bulk instruction, whose length is on top of the stack, before it runs.
func (f *function) payForLength() {
	f.owed += bulkCost
	if f.afterConstant {
		f.owed += int(min(f.constant/2, 1<<30)) // more than any tank, and still an i32
		f.settle()
		return
	}
	f.out = f.appendGlobal(f.out, opGlobalSet, globalLength)
	f.out = f.appendGlobal(f.out, opGlobalGet, globalFuel)
	f.out = f.appendGlobal(f.out, opGlobalGet, globalLength)
	f.out = append(f.out, opI32Const, 1, opI32ShrU, opI32Sub)
	f.out = f.appendCheck(f.appendGlobal(f.out, opGlobalSet, globalFuel))
	f.out = f.appendGlobal(f.out, opGlobalGet, globalLength)
}

// appendEntry appends a function's first instructions. One that calls nothing needs no depth.
func (f *function) appendEntry(out []byte, cost, depth int) []byte {
	out = f.appendPayment(out, cost+paymentCost)
	if depth == 0 {
		return f.appendCheck(out)
	}
	out = f.appendChange(out, globalDepth, opI32Sub, depth)
	out = f.appendGlobal(f.appendGlobal(out, opGlobalGet, globalFuel), opGlobalGet, globalDepth)
	return f.appendRefuelIfNegative(append(out, opI32Or))
}

func (f *function) appendExit(out []byte, depth int) []byte {
	if depth == 0 {
		return out
	}
	return f.appendChange(out, globalDepth, opI32Add, depth)
}

func (f *function) appendPayment(out []byte, cost int) []byte {
	return f.appendChange(out, globalFuel, opI32Sub, cost)
}

func (f *function) appendCheck(out []byte) []byte {
	return f.appendRefuelIfNegative(f.appendGlobal(out, opGlobalGet, globalFuel))
}

func (f *function) appendRefuelIfNegative(out []byte) []byte {
	f.branches++
	out = append(out, opI32Const, 0, opI32LtS, opIf, typeNone, opCall)
	return append(appendU32(out, uint32(len(f.Imports))), opEnd)
}

func (f *function) appendChange(out []byte, global uint32, op byte, amount int) []byte {
	out = appendSigned(append(f.appendGlobal(out, opGlobalGet, global), opI32Const), int64(amount))
	return f.appendGlobal(append(out, op), opGlobalSet, global)
}

func (f *function) appendGlobal(out []byte, op byte, added uint32) []byte {
	return appendU32(append(out, op), f.global(added))
}
