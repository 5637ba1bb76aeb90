package alloc

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// Another process gets a block in three steps. Export anchors it and names it. Lend keeps it for one
// importer, and gives out its pages. Loan.End comes once that importer has unmapped them.
// A block that its program frees meanwhile is forsaken: live to the pool, and gone to the program.

var errCannotShare = fmt.Errorf("the driver cannot pass this card's pages to another process: %w", errors.ErrUnsupported)

// An Export names one block for good: a later block at the same address has another serial.
type Export struct {
	Device int
	Ptr    Ptr
	Serial uint64
}

// Export anchors a block on the device, so that it can be lent. The caller must not be inside the gate.
func (e *Engine) Export(ctx context.Context, b Block) (name Export, err error) {
	if p := e.existing(b.Device); p != nil && p.opened.Load() {
		if sharer, can := p.device.(gpu.Sharer); !can || !sharer.CanExport() {
			return name, p.named(errCannotShare)
		}
	}
	err = e.withSettled(ctx, b, func(p *pool, s *span) error {
		if s.spilled {
			return errors.New("cannot share a block that is on the host and cannot come back now: make room on the card, or resume it")
		}
		if err := p.anchor(s); err != nil {
			return err
		}
		s.marks |= exported
		name = Export{Device: p.ordinal, Ptr: s.addr, Serial: s.born}
		return nil
	})
	return name, err
}

// A Layout says how a block lies on its pages, of which the first and the last may hold neighbours too.
type Layout struct {
	Pages  []uint64 `json:"pages"` // their sizes, by address
	Offset uint64   `json:"offset"`
	Size   uint64   `json:"size"`
}

// A Loan keeps a block from reuse, and so its pages from release. It is for one goroutine at a time.
type Loan struct {
	Layout
	pool  *pool
	span  *span // nil once it has ended
	pages []Page
}

// Lend starts a loan of an exported block that its program has not freed.
func (e *Engine) Lend(name Export) (*Loan, error) {
	gone := invalid.Errorf("the block has been freed")
	p, _, s, err := e.lockBlock(Block{Device: name.Device, Ptr: name.Ptr})
	if err != nil {
		return nil, gone
	}
	defer p.mu.Unlock()
	if s.born != name.Serial || s.marks&exported == 0 || p.deferred.listed[s.born] {
		return nil, gone
	}
	loan := &Loan{Layout: Layout{Offset: uint64(s.addr - s.region.pageDown(s.addr)), Size: s.asked}, pool: p, span: s}
	for _, sl := range s.slots() {
		loan.Pages, loan.pages = append(loan.Pages, sl.class().bytes()), append(loan.pages, sl.page.handle)
	}
	if p.loans == nil {
		p.loans = map[*span]int{}
	}
	p.loans[s]++
	return loan, nil
}

// Descriptor exports one of the pages, as gpu.Sharer does.
func (l *Loan) Descriptor(page int) (descriptor int, err error) {
	p := l.pool
	if l.span == nil || page < 0 || page >= len(l.pages) {
		return -1, invalid.Errorf("the loan has no page %d", page)
	}
	err = p.locked(func(p *pool) (err error) {
		sharer, _ := p.device.(gpu.Sharer) // Export has checked
		p.outside(func() { descriptor, err = sharer.ExportPage(l.pages[page]) })
		return err
	})
	return descriptor, p.named(err)
}

// End says that no work of the importer's can touch the block any more. A second End does nothing.
func (l *Loan) End() {
	s := l.span
	if l.span = nil; s == nil {
		return
	}
	_ = l.pool.locked(func(p *pool) error { // a closed pool has no blocks
		if p.loans[s]--; p.loans[s] > 0 {
			return nil
		}
		if delete(p.loans, s); s.marks&forsaken != 0 {
			p.endBlock(s)
			if p.ranges.tidy(); p.over {
				p.catchUp()
			}
		}
		return nil
	})
}

// forsake puts off the free of a block that is lent, and reports whether it did. The caller sets its fence.
func (p *pool) forsake(s *span) bool {
	if p.loans[s] > 0 {
		s.marks |= forsaken
	}
	return s.marks&forsaken != 0
}

// endBlock frees a block that has its fence.
func (p *pool) endBlock(s *span) {
	entry, _ := p.ranges.blocks.find(s.addr)
	p.ranges.blocks.remove(entry)
	p.record(Step{Kind: StepFree, Ptr: uint64(s.addr), Size: s.asked, Stream: s.lane.number})
	p.vacate(s)
}
