package record

import (
	"encoding/binary"
	"sync/atomic"
)

// ringWords makes 4 MiB: 200,000 steps, which a busy training loop takes about a second to make.
const ringWords = 1 << 19

// A ring carries words from one producer to one consumer. Positions only grow.
// It holds no pointers, so the collector never scans it.
type ring struct {
	words *[ringWords]uint64
	next  uint64 // the producer's: where it writes, published or not

	head atomic.Uint64 // words before it may be read
	_    [64]byte      // keeps each side's stores off the other's cache line
	tail atomic.Uint64 // words before it may be overwritten
}

func (r *ring) put(word uint64) {
	r.words[r.next%ringWords] = word
	r.next++
}

func (r *ring) putText(text string) {
	r.put(uint64(len(text)))
	for len(text) > 0 {
		var word [8]byte
		text = text[copy(word[:], text):]
		r.put(binary.LittleEndian.Uint64(word[:]))
	}
}

func (r *ring) publish() { r.head.Store(r.next) }

// A cursor is the consumer's place in a ring.
type cursor struct {
	words *[ringWords]uint64
	at    uint64
}

func (c *cursor) get() uint64 {
	word := c.words[c.at%ringWords]
	c.at++
	return word
}

// getText reuses the space of text.
func (c *cursor) getText(text []byte) []byte {
	size := int(c.get())
	for text = text[:0]; len(text) < size; {
		text = binary.LittleEndian.AppendUint64(text, c.get())
	}
	return text[:size]
}
