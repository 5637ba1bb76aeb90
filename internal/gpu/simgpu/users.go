package simgpu

import (
	"slices"
	"sort"
)

// users is the work that uses some memory, latest first. The zero value is none, and copies share their tails.
//
// Work that runs before a later user is left out: whoever waits for that user waits for it too,
// and whoever does not is caught by that user. So the list is long only while many streams are unordered.
type users struct {
	latest  batch
	earlier *users
	// count is the length, and tidied what it was after the last search for work to leave out.
	count, tidied int32
}

// and adds the work that is being queued on a stream.
func (u users) and(s *stream) users {
	rest := u.earlier
	if u.count > 0 && !u.latest.precedes(s) {
		kept := u
		rest = &kept
	}
	for rest != nil && rest.latest.precedes(s) {
		rest = rest.earlier
	}
	if rest != nil && rest.count > 2*rest.tidied+8 { // so that tidying costs each addition little
		rest = rest.tidy(s)
	}
	if rest == nil {
		return users{latest: s.queueing(), count: 1}
	}
	return users{s.queueing(), rest, rest.count + 1, rest.tidied}
}

// tidy keeps each stream's latest work, unless that precedes new work on s.
func (u *users) tidy(s *stream) *users {
	kept, listed := make([]users, 0, u.count), make(map[*stream]bool, u.count)
	for ; u != nil; u = u.earlier {
		if !listed[u.latest.stream] && !u.latest.precedes(s) {
			kept, listed[u.latest.stream] = append(kept, users{latest: u.latest}), true
		}
	}
	for i := len(kept) - 1; i >= 0; i-- {
		count := int32(len(kept) - i)
		kept[i].earlier, kept[i].count, kept[i].tidied = u, count, count
		u = &kept[i]
	}
	return u
}

// unordered finds a stream whose work may still run when new work on s starts. A nil s is the CPU.
func (u *users) unordered(s *stream) *stream {
	for ; u != nil && u.count > 0; u = u.earlier {
		if !u.latest.precedes(s) {
			return u.latest.stream
		}
	}
	return nil
}

// A span is the bytes [from, to) of a page, with their users.
type span struct {
	from, to uint64
	users
}

// spans are in order and disjoint. New ones replace old ones and merge with
// their like, so their number is bounded by the page's size, not by the run's.
type spans []span

// firstEndingAfter is the index of the first span that reaches past an offset.
func (all spans) firstEndingAfter(offset uint64) int {
	return sort.Search(len(all), func(i int) bool { return all[i].to > offset })
}

// add says that the work being queued on a stream uses [from, to).
func (all *spans) add(s *stream, from, to uint64) {
	if len(*all) == cap(*all) {
		*all = slices.DeleteFunc(*all, func(old span) bool { return old.unordered(nil) == nil })
		*all = slices.Grow(*all, len(*all)+1)
	}
	var room [8]span
	pieces := room[:0]
	put := func(from, to uint64, by users) {
		if last := len(pieces) - 1; last >= 0 && pieces[last].to == from && pieces[last].users == by {
			pieces[last].to = to
		} else {
			pieces = append(pieces, span{from, to, by})
		}
	}
	// The pieces replace the spans that overlap or touch the range.
	first, alone, at := all.firstEndingAfter(max(from, 1)-1), users{}.and(s), from
	end := first
	for ; end < len(*all) && (*all)[end].from <= to; end++ {
		old := (*all)[end]
		low, high := max(old.from, from), min(old.to, to)
		if old.from < from {
			put(old.from, from, old.users)
		}
		if at < low {
			put(at, low, alone)
		}
		if at = high; low < high {
			put(low, high, old.and(s))
		}
		if to < old.to {
			put(to, old.to, old.users)
		}
	}
	if at < to {
		put(at, to, alone)
	}
	*all = slices.Replace(*all, first, end, pieces...)
}

// unordered is users.unordered for [from, to).
func (all spans) unordered(s *stream, from, to uint64) *stream {
	for i := all.firstEndingAfter(from); i < len(all) && all[i].from < to; i++ {
		if other := all[i].unordered(s); other != nil {
			return other
		}
	}
	return nil
}
