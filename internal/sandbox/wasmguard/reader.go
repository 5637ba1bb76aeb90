package wasmguard

import (
	"encoding/binary"
	"fmt"
	"unicode/utf8"
)

// A reader decodes a module without trusting it. Its first failure sticks and
// empties it, so that callers read on, get zeros, and check err once.
type reader struct {
	data     []byte // the whole file, so that pos is a file offset
	pos, end int
	place    string // the section, for errors
	function int    // the function being read, or -1
	err      error
}

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		place := r.place
		if r.function >= 0 {
			place = fmt.Sprintf("function %d", r.function)
		}
		r.err = fmt.Errorf("%s, at byte %#x: %s", place, r.pos, fmt.Sprintf(format, args...))
	}
	r.pos = r.end
}

func (r *reader) unsupported(feature string) {
	r.fail("it uses %s, a feature that policies may not use", feature)
}

func (r *reader) more() bool { return r.err == nil && r.pos < r.end }

func (r *reader) byte() byte {
	if r.pos >= r.end {
		r.fail("it ends too soon")
		return 0
	}
	r.pos++
	return r.data[r.pos-1]
}

func (r *reader) bytes(n uint32) []byte {
	if left := r.end - r.pos; uint64(n) > uint64(left) {
		r.fail("it declares %d bytes where %d are left: it is cut short, or the length is false", n, left)
		return nil
	}
	r.pos += int(n)
	return r.data[r.pos-int(n) : r.pos]
}

// within has read consume exactly the next n bytes.
func (r *reader) within(n uint32, read func()) {
	start, outer := r.pos, r.end
	if r.bytes(n); r.err != nil {
		return
	}
	r.pos, r.end = start, r.pos
	if read(); r.more() {
		r.fail("its length is false: %d bytes are left over", r.end-r.pos)
	}
	if r.err == nil {
		r.end = outer
	}
}

func (r *reader) u32() uint32 {
	var value uint32
	for shift := 0; ; shift += 7 {
		b := r.byte()
		if shift == 28 && b > 0x0f {
			r.fail("a number does not fit in 32 bits")
			return 0
		}
		if value |= uint32(b&0x7f) << shift; b < 0x80 {
			return value
		}
	}
}

// unpadded reads a number of which wazero reads only the first byte.
// Padding there could make wazero decode instructions that were never metered.
func (r *reader) unpadded() uint32 {
	start := r.pos
	value := r.u32()
	if r.pos > start+1 && r.data[r.pos-1] == 0 {
		r.fail("the number %d is padded, which is not allowed here", value)
	}
	return value
}

func (r *reader) signed(bits int) int64 {
	var value int64
	for shift := 0; shift < bits; shift += 7 {
		b := r.byte()
		value |= int64(b&0x7f) << shift
		if b >= 0x80 {
			continue
		}
		if kept := bits - shift; kept < 7 {
			if spare := b >> (kept - 1); spare != 0 && spare != 0x7f>>(kept-1) {
				break
			}
		}
		if shift+7 < 64 && b&0x40 != 0 {
			value |= -1 << (shift + 7)
		}
		return value
	}
	r.fail("a number does not fit in %d bits", bits)
	return 0
}

// atMost reads a number that has a limit.
func (r *reader) atMost(limit int, what string) uint32 {
	n := r.u32()
	if !r.allow(uint64(n), limit, what) {
		return 0
	}
	return n
}

func (r *reader) allow(n uint64, limit int, what string) bool {
	if n > uint64(limit) {
		r.fail("it has %d %s, and the limit is %d", n, what, limit)
	}
	return r.err == nil
}

// each reads a vector's length, then calls read for each of its items.
func (r *reader) each(limit int, what string, read func()) uint32 {
	n := r.atMost(limit, what)
	for i := uint32(0); i < n && r.err == nil; i++ {
		read()
	}
	return n
}

// index reads an index, which must be below count, the number of such items in the original
// module. This keeps a guest from reaching the counters, which are added after those items.
func (r *reader) index(count int, what string) uint32 {
	i := r.u32()
	if uint64(i) >= uint64(count) {
		r.fail("%s %d does not exist", what, i)
		return 0
	}
	return i
}

func (r *reader) name() string {
	name := r.bytes(r.atMost(maxNameBytes, "bytes in a name"))
	if !utf8.Valid(name) {
		r.fail("a name is not UTF-8")
	}
	return string(name)
}

func appendU32(out []byte, value uint32) []byte { return binary.AppendUvarint(out, uint64(value)) }

func appendSigned(out []byte, value int64) []byte {
	for value < -64 || value > 63 {
		out = append(out, byte(value)|0x80)
		value >>= 7
	}
	return append(out, byte(value)&0x7f)
}

func appendName(out []byte, name string) []byte {
	return append(appendU32(out, uint32(len(name))), name...)
}

func appendSized(out, content []byte) []byte {
	return append(appendU32(out, uint32(len(content))), content...)
}
