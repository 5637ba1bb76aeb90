package record

import (
	"compress/gzip"
	"errors"
	"io"
	"time"
)

// chunkBytes is how much text is written at once, and so how often the ring gains room.
const chunkBytes = 64 << 10

// A writer is the goroutine that empties a recording's ring into its file.
type writer struct {
	scenario
	recording *recording
	from      cursor
	file      io.WriteCloser
	// packer writes the current member of a gzip file, and is nil for a plain file.
	// One of packer and spare compresses and the other only stores; pack swaps them.
	packer, spare *gzip.Writer
	storing       bool
	unflushed     bool
}

func newWriter(r *recording, file io.WriteCloser) *writer {
	w := &writer{recording: r, from: cursor{words: r.ring.words}, file: file}
	if gzipped(r.path) {
		w.packer, _ = gzip.NewWriterLevel(file, gzip.BestSpeed) // fails only for an unknown level
		w.spare, _ = gzip.NewWriterLevel(file, gzip.NoCompression)
	}
	return w
}

func (w *writer) run(flushes <-chan time.Time) {
	defer close(w.recording.done)
	err := w.follow(flushes)
	if err == nil {
		err = w.finish()
	}
	if err := errors.Join(err, w.file.Close()); err != nil {
		w.recording.fail(err)
	}
}

func (w *writer) follow(flushes <-chan time.Time) error {
	err := w.flush() // the header at once, so that even an early crash leaves a scenario
	for err == nil {
		select {
		case <-w.recording.wake:
			err = w.drain()
		case <-flushes:
			if err = w.drain(); err == nil {
				err = w.flush()
			}
		case <-w.recording.stopped:
			return w.drain()
		}
	}
	return err
}

// drain writes the steps published so far.
func (w *writer) drain() error {
	ring := &w.recording.ring
	for head := ring.head.Load(); w.from.at < head; {
		for w.from.at < head && len(w.text) < chunkBytes {
			if err := w.entry(&w.from); err != nil {
				return errors.Join(err, w.flush())
			}
		}
		ring.tail.Store(w.from.at)
		signal(w.recording.room)
		if err := w.write(); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) write() (err error) {
	switch {
	case len(w.text) == 0:
	case w.packer != nil:
		err = w.pack()
	default:
		_, err = w.file.Write(w.text)
	}
	w.text = w.text[:0]
	return err
}

// pack gives up compression while the ring is over half full: the file grows so that the program need not wait.
func (w *writer) pack() error {
	if behind := w.recording.ring.head.Load()-w.from.at > ringWords/2; behind != w.storing {
		if err := w.packer.Close(); err != nil {
			return err
		}
		w.packer, w.spare, w.storing = w.spare, w.packer, behind
		w.packer.Reset(w.file)
	}
	w.unflushed = true
	_, err := w.packer.Write(w.text)
	return err
}

// flush leaves all that was written readable after a crash.
func (w *writer) flush() error {
	if err := w.write(); err != nil || !w.unflushed {
		return err
	}
	w.unflushed = false
	return w.packer.Flush()
}

// finish marks the file as whole, unless the program gave up waiting for it.
func (w *writer) finish() error {
	if w.recording.err() == nil {
		w.sleepUntil(w.recording.elapsed())
		w.line("end")
	}
	if err := w.write(); err != nil || w.packer == nil {
		return err
	}
	return w.packer.Close()
}
