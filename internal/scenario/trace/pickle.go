package trace

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// The opcodes of pickle protocols 0 to 5 that build plain data, as Python's pickletools names them.
const (
	opMark, opStop, opPop, opPopMark, opDup                   = '(', '.', '0', '1', '2'
	opProto, opFrame                                          = 0x80, 0x95
	opNone, opNewTrue, opNewFalse, opFloat, opBinFloat        = 'N', 0x88, 0x89, 'F', 'G'
	opInt, opBinInt, opBinInt1, opBinInt2                     = 'I', 'J', 'K', 'M'
	opLong, opLong1, opLong4                                  = 'L', 0x8a, 0x8b
	opUnicode, opShortBinUnicode, opBinUnicode, opBinUnicode8 = 'V', 0x8c, 'X', 0x8d
	opShortBinString, opBinString                             = 'U', 'T'
	opShortBinBytes, opBinBytes, opBinBytes8, opByteArray8    = 'C', 'B', 0x8e, 0x96
	opEmptyList, opList, opAppend, opAppends                  = ']', 'l', 'a', 'e'
	opEmptyTuple, opTuple, opTuple1, opTuple2, opTuple3       = ')', 't', 0x85, 0x86, 0x87
	opEmptyDict, opDict, opSetItem, opSetItems                = '}', 'd', 's', 'u'
	opEmptySet, opAddItems, opFrozenSet                       = 0x8f, 0x90, 0x91
	opPut, opBinPut, opLongBinPut, opMemoize                  = 'p', 'q', 'r', 0x94
	opGet, opBinGet, opLongBinGet                             = 'g', 'h', 'j'
)

// The opcodes that look up or call code. None is carried out.
const (
	opGlobal, opInst, opStackGlobal = 'c', 'i', 0x93
	otherCodeOpcodes                = "RboPQ\x81\x82\x83\x84\x92"
)

const (
	// maxTextBytes of a string are kept: enough for any path or function name worth showing.
	maxTextBytes = 1024
	// A real snapshot needs under 3 bytes of memory for each byte of pickle.
	memoryPerByte, memoryPerFileByte, freeMemory = 4, 150, 64 * units.MiB
)

// An unpickler runs a pickle's stack machine over a heap that keeps only what
// a snapshot needs. It has no way to name a class, and so none to run code.
type unpickler struct {
	heap
	from   io.Reader
	source *input
	buffer []byte
	unread []byte // the end of buffer
	taken  int64  // bytes put in buffer so far
	err    error

	stack []value
	marks []int
	memo  table[reference]
}

// A reference is an entry of the pickle's memo. It has no room for a number, which keeps it small.
type reference struct {
	kind valueKind
	id   uint32
}

func unpickle(from io.Reader, source *input) (*heap, value, error) {
	u := &unpickler{heap: newHeap(), from: from, source: source, buffer: make([]byte, bufferBytes)}
	for u.err == nil {
		u.runGets()
		if op := u.take(1)[0]; op != opStop {
			u.run(op)
		} else if root := u.pop(); u.err == nil {
			return &u.heap, root, nil
		}
	}
	return nil, value{}, u.err
}

// runGets is the fast path. Most of a snapshot is runs of memo entries: the keys of a dict, the frames of a stack.
func (u *unpickler) runGets() {
	const longest = 5
	code, at, stack := u.unread, 0, u.stack
	for at+longest <= len(code) {
		index, size := uint32(code[at+1]), 2
		if code[at] == opLongBinGet {
			index, size = binary.LittleEndian.Uint32(code[at+1:]), longest
		} else if code[at] != opBinGet {
			break
		}
		if index >= u.memo.length {
			break
		}
		remembered := u.memo.at(index)
		stack, at = append(stack, value{remembered.kind, uint64(remembered.id)}), at+size
	}
	if at > 0 {
		u.unread, u.stack = code[at:], stack
	}
}

func (u *unpickler) run(op byte) {
	switch op {
	case opBinGet:
		u.get(u.unsigned(1))
	case opLongBinGet:
		u.get(u.unsigned(4))
	case opGet:
		u.get(parseNumber(u.line()).bits)
	case opMemoize:
		u.put(uint64(u.memo.length))
	case opBinPut:
		u.put(u.unsigned(1))
	case opLongBinPut:
		u.put(u.unsigned(4))
	case opPut:
		u.put(parseNumber(u.line()).bits)
	case opMark:
		if u.marks = append(u.marks, len(u.stack)); len(u.marks) > maxNesting {
			u.fail("it passes the limit of %d levels of nesting", maxNesting)
		}
	case opEmptyDict:
		u.push(u.newObject(dictObject))
	case opEmptyList, opEmptyTuple, opEmptySet:
		u.push(u.newObject(listObject))
	case opSetItems:
		u.fillDict(u.popToMark())
	case opSetItem:
		u.fillDict(u.popMany(2))
	case opAppends, opAddItems:
		u.fillList(u.popToMark())
	case opAppend:
		u.fillList(u.popMany(1))
	case opDict:
		pairs, dict := u.popToMark(), u.newObject(dictObject)
		u.check(u.setItems(dict, pairs))
		u.push(dict)
	case opList, opTuple, opFrozenSet:
		u.pushList(u.popToMark())
	case opTuple1, opTuple2, opTuple3:
		u.pushList(u.popMany(int(op-opTuple1) + 1))
	case opPop:
		u.pop()
	case opPopMark:
		u.popToMark()
	case opDup:
		u.push(u.top())
	case opFrame:
		u.take(8)
	case opProto:
		if version := u.unsigned(1); version > 5 {
			u.fail("its protocol is %d, and the newest known is 5", version)
		}
	default:
		u.push(u.scalar(op))
	}
}

func (u *unpickler) scalar(op byte) value {
	switch op {
	case opBinInt1:
		return value{naturalValue, u.unsigned(1)}
	case opBinInt2:
		return value{naturalValue, u.unsigned(2)}
	case opBinInt:
		return u.signed(4)
	case opLong1:
		return u.signed(u.unsigned(1))
	case opLong4:
		return u.signed(u.unsigned(4))
	case opInt, opLong, opFloat:
		return parseNumber(strings.TrimSuffix(u.line(), "L"))
	case opBinFloat:
		return floatValue(math.Float64frombits(binary.BigEndian.Uint64(u.take(8))))
	case opShortBinUnicode, opShortBinString, opShortBinBytes:
		return u.text(u.unsigned(1))
	case opBinUnicode, opBinString, opBinBytes:
		return u.text(u.unsigned(4))
	case opBinUnicode8, opBinBytes8, opByteArray8:
		return u.text(u.unsigned(8))
	case opUnicode:
		return u.intern([]byte(u.line()))
	case opNone:
		return value{kind: noneValue}
	case opNewTrue, opNewFalse:
	case opGlobal, opInst:
		u.refuseClass(u.line() + "." + u.line())
	case opStackGlobal:
		if names := u.popMany(2); names != nil {
			u.refuseClass(u.textOf(names[0]) + "." + u.textOf(names[1]))
		}
	default:
		if strings.IndexByte(otherCodeOpcodes, op) >= 0 {
			u.refuseClass("object")
		}
		u.fail("0x%02x is no opcode for plain data", op)
	}
	return value{}
}

func (u *unpickler) refuseClass(name string) {
	if u.err == nil {
		u.err = fmt.Errorf("byte %d: the pickle names a class or function (%.80q), and loading it could run code; "+
			"a snapshot from torch.cuda.memory._dump_snapshot holds only plain data", u.offset(), name)
	}
}

func (u *unpickler) offset() int64 { return u.taken - int64(len(u.unread)) }

func (u *unpickler) fail(format string, args ...any) { u.check(fmt.Errorf(format, args...)) }

func (u *unpickler) check(err error) {
	if u.err == nil && err != nil {
		u.err = fmt.Errorf("byte %d: bad pickle: %w", u.offset(), err)
	}
}

// take returns the next n bytes, at most maxTextBytes, or zeros after an error.
func (u *unpickler) take(n int) []byte {
	if len(u.unread) < n {
		u.refill(n)
	}
	taken := u.unread[:n]
	u.unread = u.unread[n:]
	return taken
}

func (u *unpickler) refill(n int) {
	kept := copy(u.buffer, u.unread)
	read, err := io.ReadAtLeast(u.from, u.buffer[kept:], n-kept)
	u.taken += int64(read)
	u.unread = u.buffer[:kept+read]
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("%w: the pickle stops at byte %d", errTruncated, u.taken)
	}
	if err != nil {
		if u.unread = make([]byte, n); u.err == nil {
			u.err = err
		}
		return
	}
	used := u.footprint() + int64(cap(u.stack))*16 + int64(u.memo.length)*8
	if used > freeMemory+min(memoryPerByte*u.taken, memoryPerFileByte*u.source.file.done) {
		u.fail("it expands to %s of objects, past the limit for a file of its size", units.Size(uint64(used)))
	}
}

func (u *unpickler) skip(n uint64) {
	if n > maxInputBytes {
		u.fail("a length of %d bytes cannot be true", n)
	}
	for ; n > 0 && u.err == nil; n -= min(n, maxTextBytes) {
		u.take(int(min(n, maxTextBytes)))
	}
}

func (u *unpickler) unsigned(size int) uint64 {
	switch b := u.take(size); size {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.LittleEndian.Uint16(b))
	case 4:
		return uint64(binary.LittleEndian.Uint32(b))
	default:
		return binary.LittleEndian.Uint64(b)
	}
}

// signed reads a little-endian integer in two's complement.
func (u *unpickler) signed(size uint64) value {
	if size > 9 {
		u.skip(size)
		return value{}
	}
	b := u.take(int(size))
	if size == 9 && b[8] != 0 {
		return value{}
	}
	number := value{kind: naturalValue}
	if size > 0 && b[size-1] >= 0x80 {
		number = value{negativeValue, math.MaxUint64}
	}
	for i := int(min(size, 8)) - 1; i >= 0; i-- {
		number.bits = number.bits<<8 | uint64(b[i])
	}
	return number
}

func parseNumber(text string) value {
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return value{naturalValue, n}
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil {
		return floatValue(f)
	}
	return value{}
}

func floatValue(f float64) value {
	if f >= 0 && f < 1<<63 {
		return value{naturalValue, uint64(f)}
	}
	return value{}
}

func (u *unpickler) text(size uint64) value {
	kept := min(size, maxTextBytes)
	text := u.intern(u.take(int(kept)))
	u.skip(size - kept)
	return text
}

func (u *unpickler) line() string {
	var line bytes.Buffer
	for u.err == nil {
		c := u.take(1)[0]
		if c == '\n' {
			break
		}
		if line.Len() < maxTextBytes {
			line.WriteByte(c)
		}
	}
	return line.String()
}

func (u *unpickler) push(v value) { u.stack = append(u.stack, v) }

// reaches reports whether n values lie above the last mark.
func (u *unpickler) reaches(n int) bool {
	if len(u.marks) > 0 {
		n += u.marks[len(u.marks)-1]
	}
	if len(u.stack) < n {
		u.fail("an opcode lacks its operands")
		return false
	}
	return true
}

func (u *unpickler) top() value {
	if !u.reaches(1) {
		return value{}
	}
	return u.stack[len(u.stack)-1]
}

func (u *unpickler) pop() value {
	top := u.top()
	u.popMany(1)
	return top
}

// popMany returns values that last until the next push.
func (u *unpickler) popMany(n int) []value {
	if !u.reaches(n) {
		return nil
	}
	popped := u.stack[len(u.stack)-n:]
	u.stack = u.stack[:len(u.stack)-n]
	return popped
}

func (u *unpickler) popToMark() []value {
	last := len(u.marks) - 1
	if last < 0 {
		u.fail("an opcode lacks its mark")
		return nil
	}
	popped := u.popMany(len(u.stack) - u.marks[last])
	u.marks = u.marks[:last]
	return popped
}

func (u *unpickler) fillDict(pairs []value) { u.check(u.setItems(u.top(), pairs)) }
func (u *unpickler) fillList(items []value) { u.check(u.appendItems(u.top(), items)) }

func (u *unpickler) pushList(items []value) {
	list := u.newObject(listObject)
	u.check(u.appendItems(list, items))
	u.push(list)
}

func (u *unpickler) put(index uint64) {
	var remembered reference
	if top := u.top(); top.kind == textValue || top.kind == objectValue {
		remembered = reference{top.kind, uint32(top.bits)}
	}
	// Picklers count up from 0 or 1.
	if index > uint64(u.memo.length)+1 {
		u.fail("memo entry %d is out of order", index)
		return
	}
	for uint64(u.memo.length) <= index {
		u.memo.add(reference{})
	}
	*u.memo.at(uint32(index)) = remembered
}

func (u *unpickler) get(index uint64) {
	if index >= uint64(u.memo.length) {
		u.fail("memo entry %d was never set", index)
		return
	}
	remembered := u.memo.at(uint32(index))
	u.push(value{remembered.kind, uint64(remembered.id)})
}
