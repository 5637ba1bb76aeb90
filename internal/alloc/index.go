package alloc

import "math/bits"

const (
	binBits = 5 // 32 bins between two powers of two, so a bin's sizes differ by 3% at most
	// binCount reaches 32 TiB. The last bin takes whatever is larger.
	binCount = 1024
	// binProbes bounds the search for the best fit inside one bin. It is arbitrary.
	binProbes = 6
	// A span of roomy bytes or more is chosen by address, among at most roomyProbes. Any
	// number from 16 up packs training jobs equally well.
	roomy       = largePage / 2
	roomyProbes = 16
)

// An index finds a free span by size in constant time: two levels of bitmaps
// over lists of spans of nearly the same size.
//
// The CPU cannot predict whether a list is empty, so insert and
// remove do without branches: every list ends in a dummy that may be written to.
type index struct {
	filled uint64 // the words that are not zero
	words  [binCount / 64]uint64
	heads  [binCount]*span
	end    span
}

func newIndex() *index {
	x := new(index)
	for bin := range x.heads {
		x.heads[bin] = &x.end
	}
	return x
}

// made is the index in a field, which it fills if that is nil.
func made(field **index) *index {
	if *field == nil {
		*field = newIndex()
	}
	return *field
}

// empty is true of a nil index too.
func (x *index) empty() bool { return x == nil || x.filled == 0 }

func binOf(size uint64) uint {
	steps := size / alignment
	shift := uint(bits.Len64(steps|1<<binBits)-1-binBits) & 63
	return min(shift<<binBits+uint(steps>>shift), binCount-1)
}

func bit(set bool) (b uint64) {
	if set {
		b = 1
	}
	return b
}

func (x *index) insert(s *span) {
	bin := binOf(s.size) % binCount
	head := &x.heads[bin]
	s.index, s.bin, s.link, s.linkedFrom = x, uint16(bin), *head, head
	s.link.linkedFrom = &s.link
	*head = s
	x.words[bin/64] |= 1 << (bin % 64)
	x.filled |= 1 << (bin / 64)
}

func (x *index) remove(s *span) {
	bin := uint(s.bin) % binCount
	s.index, s.link.linkedFrom, *s.linkedFrom = nil, s.linkedFrom, s.link
	word := x.words[bin/64] &^ (bit(x.heads[bin] == &x.end) << (bin % 64))
	x.words[bin/64] = word
	x.filled &^= bit(word == 0) << (bin / 64)
}

// fit returns a span of at least size, or nil. x may be nil.
//
// A small gap or a snug one is taken by best fit. Beyond that the lowest address
// wins: best fit would scatter long-lived blocks over the islands of cache that
// page moves leave behind, with a partly used page at each.
func (x *index) fit(size uint64) *span {
	if x.empty() {
		return nil
	}
	s := x.smallest(size)
	if s == nil || s.size < roomy || s.size-size < size/16 {
		return s
	}
	return x.lowest(s, size)
}

// preferred is fit's choice between two spans, either of which may be nil.
func preferred(s, t *span) *span {
	switch {
	case t == nil:
		return s
	case s == nil:
		return t
	case min(s.size, t.size) >= roomy:
		if t.addr < s.addr {
			return t
		}
	case t.size < s.size:
		return t
	}
	return s
}

// lowest looks for a lower span than best that holds size, from best's bin upwards.
func (x *index) lowest(best *span, size uint64) *span {
	probes := 0
	for s := x.heads[best.bin%binCount]; s != nil && probes < roomyProbes; probes++ {
		if s.size >= size && s.addr < best.addr {
			best = s
		}
		if s.link == &x.end {
			s = x.firstAbove(uint(s.bin) % binCount)
		} else {
			s = s.link
		}
	}
	return best
}

// smallest returns about the smallest span of at least size, or nil.
func (x *index) smallest(size uint64) *span {
	bin := binOf(size) % binCount
	var best *span
	for s, n := x.heads[bin], 0; s != &x.end && n < binProbes; s, n = s.link, n+1 {
		if s.size == size {
			return s
		}
		if s.size > size && (best == nil || s.size < best.size) {
			best = s
		}
	}
	if best != nil {
		return best
	}
	return x.firstAbove(bin)
}

// firstAbove returns the head of the next list that is not empty, or nil.
func (x *index) firstAbove(bin uint) *span {
	word, above := bin/64, x.words[bin/64]&^(2<<(bin%64)-1)
	if above == 0 {
		higher := x.filled &^ (2<<word - 1)
		if higher == 0 {
			return nil
		}
		word = uint(bits.TrailingZeros64(higher)) % (binCount / 64)
		above = x.words[word]
	}
	return x.heads[(word*64+uint(bits.TrailingZeros64(above)))%binCount]
}

// each visits every span of at least the given size, and some that are slightly
// smaller. visit may remove the span that it is given, and no other.
func (x *index) each(least uint64, visit func(*span)) {
	if x == nil {
		return
	}
	first := binOf(least)
	for left := x.filled &^ (1<<(first/64) - 1); left != 0; left &= left - 1 {
		word := uint(bits.TrailingZeros64(left))
		bins := x.words[word]
		if word == first/64 {
			bins &^= 1<<(first%64) - 1
		}
		for ; bins != 0; bins &= bins - 1 {
			for s := x.heads[word*64+uint(bits.TrailingZeros64(bins))]; s != &x.end; {
				next := s.link
				visit(s)
				s = next
			}
		}
	}
}
