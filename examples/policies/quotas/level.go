package main

import "sort"

// A claim never gets less than it has, nor is it raised past what it wants.
type claim struct{ has, wants uint64 }

func (c claim) at(level uint64) uint64 { return max(c.has, min(c.wants, level)) }

// level raises the claims to the highest common level at which they fit in room together.
func level(claims []claim, room uint64) {
	overflows := func(level int) bool {
		var sum uint64
		for _, c := range claims {
			sum += c.at(uint64(level))
		}
		return sum > room
	}
	highest := sort.Search(int(room), func(level int) bool { return overflows(level + 1) })
	for i := range claims {
		claims[i].has = claims[i].at(uint64(highest))
	}
}
