package alloc

import "slices"

import "github.com/gpupolicy/gpupolicy/internal/gpu"

// quiet is the one part that says whether live data may move now, and what the
// driver may be asked. The pool's lock guards it.
//
// A graph capture is what usually says no: a wait for the whole context, from any
// thread, breaks every capture in that context.
type quiet struct {
	*card
	book   *captureBook
	fences *fences

	exclusive bool
	paused    bool
	peers     []int
	declared  int // this device's captures between BeginCapture and EndCapture
}

// declare counts a capture that begins, or with -1 one that has ended.
func (q *quiet) declare(change int) {
	q.declared += change
	q.book.declare(q.ordinal, change)
}

// mayRecord reports whether events may be put on streams that the caller has not named.
// During a declared capture any stream may join it at any moment.
func (q *quiet) mayRecord() bool { return q.declared == 0 }

// capturing reports whether this device is known to have a capture going on.
func (q *quiet) capturing() bool { return q.declared > 0 || q.book.watching(q.ordinal) }

// movesAnyBlock reports whether ordinary blocks may move too, and not just evictable ones.
func (q *quiet) movesAnyBlock(insideAlloc bool) bool { return q.exclusive && insideAlloc }

// mayMove reports whether live data that no work touches may change pages.
func (q *quiet) mayMove() bool { return !q.capturing() }

// beginMove is mayMove, and holds off new captures until leave is called.
func (q *quiet) beginMove() (leave func(), ok bool) { return q.book.enter(q.ordinal) }

// beginSynchronize reports whether a wait for the whole context is safe as far as
// is known, and if so holds off the given device's new captures until leave is called.
func (q *quiet) beginSynchronize(device int) (leave func(), ok bool) {
	q.fences.pollLanes()
	q.watchIfUndeclared(0) // the default stream shows the capture of any stream that blocks it
	// A lasting stream that refused an event is under a capture that nobody declared.
	if slices.ContainsFunc(q.fences.pending, func(l *lane) bool { return l.capturing && l.lasting && !l.ended && l.unsealed() }) {
		return nil, false
	}
	return q.book.enter(device)
}

// timersMaySynchronize is false for a program that has captured without saying so:
// it may do that again at any moment, and nobody has asked a timer to take the risk.
func (q *quiet) timersMaySynchronize() bool { return !q.book.sawUndeclared() }

// reach is the device whose context Device.Synchronize waits for, or AllDevices since it waits for peers too.
func (q *quiet) reach() int {
	if len(q.peers) > 0 {
		return AllDevices
	}
	return q.ordinal
}

// watch follows the capture that a stream was found to be under, unless that is followed already.
func (q *quiet) watch(stream Stream) {
	if watcher, can := q.device.(gpu.CaptureWatcher); can {
		if err := q.book.watch(q.ordinal, stream, watcher); err != nil {
			q.log.Warn("cannot follow a graph capture, so a wait for the device may break it", "error", err)
		}
	}
}

func (q *quiet) watchIfUndeclared(stream Stream) {
	if q.declared == 0 {
		q.watch(stream)
	}
}
