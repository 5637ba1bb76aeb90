package alloc

import "github.com/gpupolicy/gpupolicy/internal/base/units"

const (
	// smallPage is the driver's granularity. Every page is a multiple of it.
	smallPage = 2 * units.MiB
	// largePage trades waste at block edges against driver time: mapping costs
	// about 47 µs a page on an H100, whatever the page's size.
	largePage = 16 * units.MiB
)

// A sizeClass is one of the page sizes.
type sizeClass uint8

const (
	small      sizeClass = 0
	large      sizeClass = largePage/smallPage - 1
	classCount           = int(large) + 1
)

// sizeClasses has the largest first.
var sizeClasses = [classCount]sizeClass{7, 6, 5, 4, 3, 2, 1, 0}

// classWithin is the largest page that is no larger than size, which must be a small page at least.
func classWithin(size uint64) sizeClass { return sizeClass(min(size, largePage)/smallPage - 1) }

func (c sizeClass) bytes() uint64 { return (uint64(c) + 1) * smallPage }

func (c sizeClass) times(pages int) uint64 { return uint64(pages) * c.bytes() }

// within is how many whole pages size holds.
func (c sizeClass) within(size uint64) int { return int(size / c.bytes()) }

// roundUp is size in whole pages.
func (c sizeClass) roundUp(size uint64) uint64 { return roundUp(size, c.bytes()) }

// A pageTally counts pages by sizeClass.
type pageTally [classCount]int

func (t pageTally) bytes() (size uint64) {
	for class, count := range t {
		size += sizeClass(class).times(count)
	}
	return size
}

// take counts one page off, if there is one.
func (t *pageTally) take(class sizeClass) bool {
	if t[class] == 0 {
		return false
	}
	t[class]--
	return true
}

// beyond is what t has more of than other, class by class.
func (t pageTally) beyond(other pageTally) pageTally {
	for class := range t {
		t[class] = max(0, t[class]-other[class])
	}
	return t
}

// common is what both have, class by class.
func (t pageTally) common(other pageTally) pageTally { return t.beyond(t.beyond(other)) }

// A pageStack keeps pages by sizeClass.
type pageStack [classCount][]*page

func (s *pageStack) push(pages ...*page) {
	for _, pg := range pages {
		s[pg.class] = append(s[pg.class], pg)
	}
}

// pop returns nil if there is no page of that size.
func (s *pageStack) pop(class sizeClass) *page {
	last := len(s[class]) - 1
	if last < 0 {
		return nil
	}
	pg := s[class][last]
	s[class][last], s[class] = nil, s[class][:last]
	return pg
}

func (s *pageStack) tally() (t pageTally) {
	for class, pages := range s {
		t[class] = len(pages)
	}
	return t
}
