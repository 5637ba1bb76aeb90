package torchmodel

import (
	"cmp"
	"slices"
	"time"

	"github.com/google/btree"
)

// A device is the time, the work queued on each stream, and the frees that wait for that work.
// Only a block that another stream has used waits: its own stream may have it again at once.
type device struct {
	now, allDone time.Duration
	busyUntil    map[uint64]time.Duration
	waiting      *btree.BTreeG[lateFree]
	lateFrees    int
}

type lateFree struct {
	due    time.Duration
	serial int
	blocks []*block
}

func newDevice() device {
	return device{busyUntil: map[uint64]time.Duration{}, waiting: btree.NewG(treeDegree, func(a, b lateFree) bool {
		return cmp.Or(cmp.Compare(a.due, b.due), a.serial-b.serial) < 0
	})}
}

// follow orders a stream behind the work that another has queued.
func (d *device) follow(stream, earlier uint64) {
	d.busyUntil[stream] = max(d.busyUntil[stream], d.busyUntil[earlier])
}

// queue adds work to a stream, and returns when that ends.
func (d *device) queue(stream uint64, busy time.Duration) time.Duration {
	end := later(max(d.busyUntil[stream], d.now), busy)
	d.busyUntil[stream], d.allDone = end, max(d.allDone, end)
	return end
}

// later stops at the end of time.
func later(at, by time.Duration) time.Duration { return at + min(by, 1<<63-1-at) }

func (d *device) freeAt(due time.Duration, blocks []*block) {
	d.lateFrees++
	d.waiting.ReplaceOrInsert(lateFree{due, d.lateFrees, slices.Clone(blocks)})
}

func (d *device) synchronize() { d.now = max(d.now, d.allDone) }

// collect frees the blocks whose work has ended.
func (d *device) collect(a *allocator) {
	for first, found := d.waiting.Min(); found && first.due <= d.now; first, found = d.waiting.Min() {
		d.waiting.DeleteMin()
		for _, b := range first.blocks {
			a.free(b)
		}
	}
}
