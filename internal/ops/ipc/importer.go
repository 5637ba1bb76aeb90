package ipc

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
)

// An Importer maps other processes' blocks. As with the driver's handles, a ticket that is
// opened again for the same device gives the same address, and must be closed as often.
type Importer struct {
	engine      *alloc.Engine
	interrupted func() bool
	user        int
	// patience is how long an exporter may be silent, and courtesy how long Close waits for it to take a block back.
	patience, courtesy time.Duration

	mu    sync.Mutex // guards what follows, and each borrowing's opens
	links map[name]*link
	byKey map[key]*borrowing
	byPtr map[alloc.Ptr]*borrowing
}

type key struct {
	claim
	device int
}

// A borrowing is a loan as the importer sees it.
type borrowing struct {
	key
	loan  name
	link  *link
	opens int

	ready    chan struct{} // closed once one of the next two is set
	imported *alloc.Import
	err      error
}

// NewImporter takes a function that is as alloc.Wiring's Interrupted.
func NewImporter(engine *alloc.Engine, interrupted func() bool) *Importer {
	return &Importer{
		engine: engine, interrupted: interrupted, user: os.Geteuid(), patience: time.Minute, courtesy: time.Second,
		links: map[name]*link{}, byKey: map[key]*borrowing{}, byPtr: map[alloc.Ptr]*borrowing{},
	}
}

// Open returns the address of a ticket's block, for use on a device.
func (in *Importer) Open(t Ticket, device int) (alloc.Ptr, error) {
	c, err := t.claim()
	if err != nil {
		return 0, err
	}
	b, first := in.join(key{c, device})
	if first {
		imported, err := in.borrow(b)
		in.mu.Lock()
		if b.imported, b.err = imported, err; err == nil {
			in.byPtr[imported.Ptr] = b
		} else {
			delete(in.byKey, b.key)
		}
		in.mu.Unlock()
		close(b.ready)
	}
	if <-b.ready; b.err != nil {
		return 0, fmt.Errorf("cannot open the memory of process %d: %w", c.PID, b.err)
	}
	return b.imported.Ptr, nil
}

func (in *Importer) join(k key) (b *borrowing, first bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if b = in.byKey[k]; b == nil {
		b = &borrowing{key: k, loan: newName(), ready: make(chan struct{})}
		in.byKey[k] = b
	}
	b.opens++
	return b, b.opens == 1
}

func (in *Importer) borrow(b *borrowing) (imported *alloc.Import, err error) {
	if b.link, err = in.useLink(b.Exporter); err != nil {
		return nil, err
	}
	if imported, err = in.fetch(b); err != nil {
		in.giveBack(b, 0)
	}
	return imported, err
}

func (in *Importer) fetch(b *borrowing) (*alloc.Import, error) {
	door, err := openChute(b.loan, listen)
	if err != nil {
		return nil, err
	}
	defer door.close()
	block := b.block()
	layout, err := in.await(b.link, b.link.ask(request{Loan: b.loan, Block: &block}))
	if err != nil {
		return nil, err
	}
	pages, err := door.accept(in.user)
	if err != nil {
		return nil, err
	}
	defer pages.close()
	return in.engine.Import(b.device, layout, func(use func(int) error) error { return pages.takePage(use, in.newWait()) })
}

// newWait returns what tells a waiting call to give up.
func (in *Importer) newWait() func() error {
	began := time.Now()
	return func() error {
		switch {
		case in.interrupted():
			return alloc.ErrInterrupted
		case time.Since(began) > in.patience:
			return fmt.Errorf("it has not answered for %v, and may be stopped", in.patience)
		}
		return nil
	}
}

func (in *Importer) await(l *link, answered <-chan reply) (_ alloc.Layout, err error) {
	for giveUp := in.newWait(); err == nil; {
		select {
		case answer := <-answered:
			if answer.Error != "" {
				err = errors.New(answer.Error)
			}
			if answer.Invalid {
				err = invalid.Input(err)
			}
			return answer.Layout, err
		case <-l.ended:
			err = errHungUp
		case <-time.After(alloc.InterruptLook):
			err = giveUp()
		}
	}
	return alloc.Layout{}, err
}

// Close undoes one Open. The last waits for the device's queued work, unless a capture puts that off.
func (in *Importer) Close(at alloc.Ptr) error {
	in.mu.Lock()
	b := in.byPtr[at]
	if b == nil {
		in.mu.Unlock()
		return invalid.Errorf("%#x is not the start of another process's block that is open here", uint64(at))
	}
	if b.opens--; b.opens > 0 {
		in.mu.Unlock()
		return nil
	}
	delete(in.byPtr, at)
	delete(in.byKey, b.key)
	in.mu.Unlock()

	err := b.imported.Close()
	select {
	case <-b.imported.Gone():
		// The exporter may be told next that it can have the room again.
		in.giveBack(b, in.courtesy)
	default:
		go func() {
			<-b.imported.Gone()
			in.giveBack(b, 0)
		}()
	}
	return err
}

func (in *Importer) useLink(exporter name) (l *link, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if l = in.links[exporter]; l == nil {
		if l, err = dial(exporter, in.user); err != nil {
			return nil, err
		}
		in.links[exporter] = l
	}
	l.users++
	return l, nil
}

// giveBack ends a loan that may never have begun, and waits at most so long for the exporter to act on that.
func (in *Importer) giveBack(b *borrowing, wait time.Duration) {
	l := b.link
	if ended := l.ask(request{Loan: b.loan}); wait > 0 && !l.slow.Load() {
		select {
		case <-ended:
		case <-l.ended:
		case <-time.After(wait):
			l.slow.Store(true)
		}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if l.users--; l.users == 0 {
		delete(in.links, b.Exporter)
		l.hangUp()
	}
}
