package alloc

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// An Import is another process's block, under addresses of its own. It counts in that process's pool, not in this one.
type Import struct {
	Block
	pool     *pool
	base     Ptr
	reserved uint64
	mapped   []uint64 // the sizes of the pages from base up
	ending   bool     // guarded by the pool's lock
	gone     chan struct{}
}

// extent is the size of the pages. It checks them, since they are another process's word.
func (l Layout) extent() (size uint64, err error) {
	for _, page := range l.Pages {
		if page == 0 || page%smallPage != 0 || page > largePage {
			return 0, invalid.Errorf("a shared block cannot have a page of %d bytes", page)
		}
		size += page
	}
	if l.Size == 0 || l.Offset > size || l.Size > size-l.Offset {
		return 0, invalid.Errorf("a shared block of %d bytes at %d does not lie within its pages", l.Size, l.Offset)
	}
	return size, nil
}

// Import maps a lent block for a device. It calls receive for each page in turn, which
// must call use with its descriptor. After an error no work has touched any of them.
func (e *Engine) Import(device int, layout Layout, receive func(use func(descriptor int) error) error) (im *Import, err error) {
	size, err := layout.extent()
	if err != nil {
		return nil, err
	}
	err = e.withOpenPool(device, func(p *pool) (err error) {
		sharer, can := p.device.(gpu.Sharer)
		if !can {
			return p.named(errCannotShare)
		}
		im = &Import{pool: p, reserved: large.roundUp(size), gone: make(chan struct{})}
		if im.base, err = p.device.ReserveAddresses(im.reserved); err != nil {
			return p.named(fmt.Errorf("reserving addresses: %w", err))
		}
		p.sequence++
		im.Block = Block{Device: device, Ptr: im.base + Ptr(layout.Offset), Size: layout.Size, serial: p.sequence}
		if err = p.unlocked(func() error { return im.mapAll(sharer, layout.Pages, receive) }); err != nil {
			return p.named(errors.Join(err, im.unmap()))
		}
		if len(p.quiet.peers) > 0 {
			im.admitPeers()
		}
		i, _ := p.importBelow(im.base)
		p.imports = slices.Insert(p.imports, i, im)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return im, nil
}

func (im *Import) mapAll(sharer gpu.Sharer, pages []uint64, receive func(func(int) error) error) error {
	at := im.base
	for _, size := range pages {
		if err := receive(func(descriptor int) error { return sharer.MapExported(at, size, descriptor) }); err != nil {
			return err
		}
		im.mapped, at = append(im.mapped, size), at+Ptr(size)
	}
	return nil
}

func (im *Import) end() Ptr {
	end := im.base
	for _, size := range im.mapped {
		end += Ptr(size)
	}
	return end
}

// admitPeers only warns: the pages may be on a third card, which a peer cannot reach.
func (im *Import) admitPeers() {
	if err := im.pool.device.SetAccess(im.base, uint64(im.end()-im.base)); err != nil {
		im.pool.log.Warn("cannot give peers access to another process's memory", "error", err)
	}
}

// unmap can be called again after a failure.
func (im *Import) unmap() error {
	device := im.pool.device
	for end := im.end(); len(im.mapped) > 0; im.mapped = im.mapped[:len(im.mapped)-1] {
		size := im.mapped[len(im.mapped)-1]
		end -= Ptr(size)
		if err := persist(func() error { return device.Unmap(end, size) }); err != nil {
			return fmt.Errorf("unmapping another process's page: %w", err)
		}
	}
	return persist(func() error { return device.FreeAddresses(im.base, im.reserved) })
}

// Close unmaps the block once all the work queued on its device is done. It waits as FreeAfterWork does.
func (im *Import) Close() error {
	return im.pool.locked(func(p *pool) error {
		if im.ending {
			return unknownBlock(im.Block)
		}
		im.ending, p.deferred.imports = true, append(p.deferred.imports, im)
		_, err := p.runDeferred()
		return p.named(err)
	})
}

// Gone is closed once no work can touch the block any more, and its loan may end.
func (im *Import) Gone() <-chan struct{} { return im.gone }

// endImport is for an import whose work is done. One that cannot be unmapped keeps its loan.
func (p *pool) endImport(im *Import) {
	if err := im.unmap(); err != nil {
		p.log.Warn("cannot let go of another process's memory", "error", err)
		return
	}
	i, _ := p.importBelow(im.base)
	p.imports = slices.Delete(p.imports, i, i+1)
	close(im.gone)
}

// importBelow is how many imports begin below an address, and whether the next begins there.
func (p *pool) importBelow(at Ptr) (int, bool) {
	return slices.BinarySearchFunc(p.imports, at, func(im *Import, at Ptr) int { return cmp.Compare(im.base, at) })
}

// importAt is the import whose addresses hold at, or nil.
func (p *pool) importAt(at Ptr) *Import {
	i, exact := p.importBelow(at)
	if !exact {
		i--
	}
	if i < 0 || uint64(at-p.imports[i].base) >= p.imports[i].reserved {
		return nil
	}
	return p.imports[i]
}

func (e *Engine) identifyImport(at Ptr) (id Identity, found bool) {
	e.peek(AllDevices, func(p *pool) bool {
		if im := p.importAt(at); im != nil && !im.ending && uint64(at-im.Ptr) < im.Size {
			id, found = Identity{Block: im.Block, Serial: im.serial, Anchored: true}, true
		}
		return found
	})
	return id, found
}
