package alloc

import (
	"errors"
	"slices"
)

// deferred holds what may be given up only after all the device's queued work, where
// nobody could name a stream. That takes a wait for the whole context, which a capture
// puts off. The pool's lock guards it.
type deferred struct {
	frees   []lateFree
	listed  map[uint64]bool // the span.born of each of frees, and of each that a thread is waiting to make
	graphs  []*graph
	imports []*Import
}

type lateFree struct {
	span *span
	born uint64
}

func (d *deferred) pending() bool { return len(d.frees)+len(d.graphs)+len(d.imports) > 0 }

// addFree reports false if the block is listed already.
func (d *deferred) addFree(s *span) bool {
	if d.listed[s.born] {
		return false
	}
	if d.listed == nil {
		d.listed = map[uint64]bool{}
	}
	d.frees, d.listed[s.born] = append(d.frees, lateFree{s, s.born}), true
	return true
}

// strike ends the listing of frees, and returns the blocks of those that are still live.
func (d *deferred) strike(frees []lateFree) (blocks []*span) {
	for _, f := range frees {
		if delete(d.listed, f.born); f.span.born == f.born {
			blocks = append(blocks, f.span)
		}
	}
	return blocks
}

// FreeAfterWork frees a block that any stream may have used, once all the work queued on
// its device is done. It waits for that, unless a capture forbids it or more says that
// another such call follows. Until then the block counts as live.
func (e *Engine) FreeAfterWork(b Block, more bool) error {
	if b.Ptr == 0 {
		return nil
	}
	p, _, s, err := e.lockBlock(b)
	if err != nil {
		return err
	}
	defer p.unlock()
	if !p.deferred.addFree(s) {
		return unknownBlock(b)
	}
	if !more {
		_, err = p.runDeferred()
	}
	return p.named(err)
}

// ReleaseGraphAfterWork is ReleaseGraph for a graph whose replays may still be queued. It waits as FreeAfterWork does.
func (e *Engine) ReleaseGraphAfterWork(device int, name Graph) error {
	return e.eachOpen(device, func(p *pool) error {
		if g := p.ranges.graphs[name]; g != nil {
			p.deferred.graphs = append(p.deferred.graphs, g)
		}
		_, err := p.runDeferred()
		return p.named(err)
	})
}

// WaitForWork waits for all the work queued on a device that has a pool. During a capture it fails at once.
func (e *Engine) WaitForWork(device int) error {
	return e.eachOpen(device, func(p *pool) error {
		waited, err := p.synchronize()
		if !waited {
			err = errors.New("cannot wait for the device during a graph capture")
		}
		return p.named(err)
	})
}

// runDeferred gives up what has been put off, if there is any and the context may be waited for.
func (p *pool) runDeferred() (ran bool, err error) {
	if !p.deferred.pending() {
		return false, nil
	}
	// This wait covers the caller's own context too, so no other thread's may end these frees.
	// What is added meanwhile may have later work.
	frees, imports, graphs := p.deferred.frees, p.deferred.imports, slices.Clone(p.deferred.graphs)
	p.deferred.frees, p.deferred.imports = nil, nil
	// A free is in no hurry, and any device's capture may have taken in a stream of this one.
	if ran, err = p.synchronizeClearOf(AllDevices); !ran || err != nil {
		p.deferred.frees, p.deferred.imports = append(frees, p.deferred.frees...), append(imports, p.deferred.imports...)
		return false, err
	}
	for _, im := range imports {
		p.endImport(im)
	}
	for _, g := range graphs {
		p.releaseGraph(g)
	}
	p.deferred.graphs = slices.DeleteFunc(p.deferred.graphs, func(g *graph) bool { return slices.Contains(graphs, g) })
	for _, s := range p.deferred.strike(frees) {
		s.fence = s.fence[:0]
		if s.dropUsers(); !p.forsake(s) {
			p.endBlock(s)
		}
	}
	if p.ranges.tidy(); p.over {
		p.catchUp()
	}
	return true, nil
}
