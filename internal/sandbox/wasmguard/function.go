package wasmguard

import "slices"

// A function rewrites one body after another, reusing its buffers.
//
// The body is wrapped in a block and each return becomes a branch to that block's
// end, so that the depth is given back in one place. Labels keep their numbers.
type function struct {
	*meter
	r      *reader
	out    []byte
	blocks []block
	locals int

	owed          int // fuel for the longest unpaid path that leads here
	afterConstant bool
	constant      uint32 // what the last instruction pushed, if afterConstant
	calls         bool

	complexity
}

type block struct {
	op              byte
	owed            int // the most that a branch to its label owes
	owedAtIf        int
	costAt          int // of a loop
	base            int // the operand stack's height below it
	params, results int
}

// rewrite appends the function's metered body to code.
func (f *function) rewrite(code []byte, index int, body span) ([]byte, error) {
	r := f.reader(body)
	r.function = index
	signature := f.types[f.functions[index]]
	*f = function{meter: f.meter, r: r, out: f.out[:0], blocks: f.blocks[:0]}

	locals := uint64(len(signature.Params))
	r.each(maxLocals, "groups of locals", func() {
		locals += uint64(r.u32())
		r.allow(locals, maxLocals, "locals")
		r.valueType()
	})
	f.locals = int(locals)
	declarations := r.data[body.start:r.pos]

	f.blocks = append(f.blocks, block{op: opBlock, results: len(signature.Results)})
	for len(f.blocks) > 0 && r.err == nil {
		f.instruction()
	}
	if r.more() {
		r.fail("its code goes on after its end")
	}
	if f.checkComplexity(); r.err != nil {
		return nil, r.err
	}

	depth := 0
	if f.calls {
		depth = 1 + (f.locals+f.instructions)/frameUnit
	}
	head := f.appendEntry(slices.Clone(declarations), f.owed, depth)
	head = appendSigned(append(head, opBlock), int64(f.typeReturning(signature.Results)))
	f.out = append(f.appendExit(f.out, depth), opEnd)
	code = appendU32(code, uint32(len(head)+len(f.out)))
	return append(append(code, head...), f.out...), nil
}

func (f *function) instruction() {
	op := f.r.byte()
	f.instructions++
	f.extra += extraComplexity(op)
	if op != opNop && op != opBlock {
		f.owed++
	}
	if op <= opCallIndirect {
		f.control(op)
	} else {
		f.straight(op)
	}
	f.afterConstant = op == opI32Const
}

func (f *function) control(op byte) {
	if op != opNop && op != opBlock {
		f.settle()
	}
	switch op {
	case opUnreachable:
		f.out = append(f.out, op)
		f.owed = 0
	case opNop:
		f.out = append(f.out, op)
	case opBlock, opLoop, opIf:
		f.open(op)
	case opElse:
		f.otherwise()
	case opEnd:
		f.close()
	case opBr:
		f.out = append(f.out, op)
		f.label()
		f.owed = 0
	case opBrIf:
		f.out = append(f.out, op)
		f.label()
		f.push(-1)
	case opBrTable:
		n := f.r.atMost(maxBranches, "targets in a br_table")
		f.out = appendU32(append(f.out, op), n)
		for i := uint32(0); i <= n && f.r.err == nil; i++ {
			f.label()
		}
		f.owed = 0
	case opReturn:
		f.out = append(f.out, opBr)
		f.branch(uint32(len(f.blocks) - 1))
		f.owed = 0
	case opCall:
		if callee := f.r.index(len(f.functions), "function"); f.r.err == nil {
			f.out = appendU32(append(f.out, op), f.renumber(callee))
			f.call(f.types[f.functions[callee]])
		}
	case opCallIndirect:
		if index := f.r.index(len(f.types), "type"); f.r.err == nil {
			f.out = appendU32(append(f.out, op), index)
			f.copyIndex(sectionTable)
			f.push(-1)
			f.call(f.types[index])
		}
	default:
		f.unknown(op)
	}
}

func (f *function) open(op byte) {
	if op == opIf {
		f.push(-1)
	}
	b := block{op: op}
	kind := f.r.signed(33)
	switch code := byte(kind) & 0x7f; {
	case kind >= 0 && kind < int64(len(f.types)):
		b.params, b.results = len(f.types[kind].Params), len(f.types[kind].Results)
	case kind == typeNone-0x80:
	case kind < 0 && kind >= -64 && typeNames[code] != "":
		b.results = 1
	default:
		f.r.fail("block type %d does not exist", kind)
	}
	f.out = appendSigned(append(f.out, op), kind)
	f.branches++
	b.base = f.height - b.params
	switch op {
	case opLoop:
		f.loops++
		f.r.allow(uint64(f.loops), maxNestedLoops, "nested loops")
		b.costAt = f.payAtLoopHead()
		b.owed, f.owed = f.owed, 0
	case opIf:
		b.owedAtIf = f.owed
	}
	f.blocks = append(f.blocks, b)
}

func (f *function) otherwise() {
	b := &f.blocks[len(f.blocks)-1]
	if b.op != opIf {
		f.r.fail("an else has no if")
	}
	f.out = append(f.out, opElse)
	b.op, b.owed, f.owed = opElse, max(b.owed, f.owed), b.owedAtIf
	f.height = b.base + b.params
}

func (f *function) close() {
	b := f.blocks[len(f.blocks)-1]
	f.blocks = f.blocks[:len(f.blocks)-1]
	f.out = append(f.out, opEnd)
	switch b.op {
	case opLoop:
		f.loops--
		f.setLoopCost(b.costAt, b.owed)
	case opIf:
		f.owed = max(f.owed, b.owed, b.owedAtIf)
	default:
		f.owed = max(f.owed, b.owed)
	}
	f.height = b.base
	f.push(b.results)
}

func (f *function) label() { f.branch(f.r.index(len(f.blocks), "label")) }

func (f *function) branch(label uint32) {
	target := &f.blocks[len(f.blocks)-1-int(label)]
	target.owed = max(target.owed, f.owed)
	f.branches++
	f.out = appendU32(f.out, label)
}

func (f *function) call(callee Signature) {
	f.calls = true
	f.owed += callCost + callee.arity()
	f.instructions += callee.arity()
	f.push(len(callee.Results) - len(callee.Params))
}

func (f *function) unknown(op byte) {
	if feature := featureOf(op); feature != "" {
		f.r.unsupported(feature)
	}
	f.r.fail("%#x is not an instruction", op)
}
