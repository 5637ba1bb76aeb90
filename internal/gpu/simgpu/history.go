package simgpu

// branches trades the depth of a history against the size of the nodes that each wait copies.
const branches = 4

// A history is a vector clock: each stream's last batch that some work runs behind. Nil is empty.
//
// It is a trie on the digits of a stream's index. A change copies one path and shares the rest,
// so a chain of waits through n streams keeps n paths, not n whole clocks.
type history struct {
	last  batch // zero if the node is only on the way to others
	below [branches]*history
	// madeFor runs behind all in this node and below it. So a clock that has
	// that batch has all of those too, and a join need not look at them.
	madeFor batch
	seen    bool // the only field that changes
}

// step splits the index of a stream below a node into its branch, and its index there.
func step(index int) (branch, rest int) { return (index - 1) % branches, (index - 1) / branches }

func (h *history) has(b batch) bool {
	for index := b.stream.index; h != nil; {
		if index == 0 {
			return b.number <= h.last.number
		}
		var branch int
		branch, index = step(index)
		h = h.below[branch]
	}
	return false
}

// with is the history with a later batch of one stream.
func (h *history) with(b batch, index int, madeFor batch) *history {
	changed := &history{madeFor: madeFor}
	if h != nil {
		changed.last, changed.below = h.last, h.below
	}
	if index == 0 {
		changed.last = b
	} else {
		branch, rest := step(index)
		changed.below[branch] = changed.below[branch].with(b, rest, madeFor)
	}
	return changed
}

// see visits each node once in its life, however many marks share it.
func (h *history) see() {
	if h == nil || h.seen {
		return
	}
	if h.seen = true; h.last.stream != nil {
		h.last.see()
	}
	for _, below := range h.below {
		below.see()
	}
}

// A wait puts a stream behind a mark.
type wait struct {
	stream *stream
	mark   mark
}

// join merges the nodes at one place in the stream's history and in the mark's.
// It descends only where each has something that the other lacks.
func (w wait) join(own, other *history) *history {
	switch {
	case own == other:
		return own
	case own == nil || own.seen || w.mark.covers(own.madeFor):
		return other
	case other == nil || other.seen || other.madeFor.precedes(w.stream):
		return own
	}
	last := own.last
	if other.last.number > last.number {
		last = other.last
	}
	var below [branches]*history
	for i := range below {
		below[i] = w.join(own.below[i], other.below[i])
	}
	for _, same := range [...]*history{other, own} {
		if same.last == last && same.below == below {
			return same
		}
	}
	return &history{last: last, below: below, madeFor: w.stream.queueing()}
}
