package simgpu

import (
	"errors"
	"fmt"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

const granule = 2 * units.MiB

type page struct {
	handle gpu.Page
	size   uint64
	where  gpu.Location
	mapped int
	uses   spans      // through any address
	has    []contents // by granule; kept only for a Program
}

type mapping struct {
	at         gpu.Ptr
	page       *page
	accessible bool
	within     *reservation
	users      users // through this address
}

func (m *mapping) end() gpu.Ptr { return m.at + gpu.Ptr(m.page.size) }

func (g *GPU) mappingAt(at gpu.Ptr) *mapping { return g.mappings[at&^(granule-1)] }

func (d *device) ReserveAddresses(size uint64) (base gpu.Ptr, err error) {
	err = d.call(ReserveAddresses, func() error {
		if size == 0 || size%granule != 0 {
			return d.refuse("ReserveAddresses of %d bytes, which is no multiple of 2 MiB", size)
		}
		var ok bool
		if base, ok = d.driver.addresses.reserve(size); !ok {
			return fmt.Errorf("reserving %s of addresses: %w", units.Size(size), gpu.ErrDriverFull)
		}
		d.used.Ranges++
		return nil
	})
	return base, err
}

func (d *device) FreeAddresses(base gpu.Ptr, size uint64) error {
	return d.call(FreeAddresses, func() error {
		r := d.driver.addresses.holding(base, size)
		if r == nil || size != uint64(r.end-r.base) {
			return d.refuse("FreeAddresses of %#x+%d, which is not one whole reservation", base, size)
		}
		if r.mappings > 0 {
			return d.refuse("FreeAddresses of %#x with %d pages still mapped", base, r.mappings)
		}
		d.driver.addresses.free(r)
		d.used.Ranges--
		return nil
	})
}

func (d *device) CreatePage(size uint64, where gpu.Location) (handle gpu.Page, err error) {
	err = d.call(CreatePage, func() error {
		room, cost := d.free(), createCost
		if where == gpu.OnHost {
			room, cost = d.hostFree(), perGiB(hostCreateAGiB, size)
		}
		switch {
		case size == 0 || size%granule != 0:
			return d.refuse("CreatePage of %d bytes, which is no multiple of 2 MiB", size)
		case where == gpu.OnHost && d.card.NoHostPages:
			return fmt.Errorf("host pages: %w", errors.ErrUnsupported)
		case size > room:
			d.board.overdrafts++
			return fmt.Errorf("creating a page of %s with %s free: %w", units.Size(size), units.Size(room), gpu.ErrDriverFull)
		}
		d.spend(cost)
		d.lastHandle++
		handle = gpu.Page(d.lastHandle)
		d.pages[handle] = &page{handle: handle, size: size, where: where}
		*d.bytesAt(where) += size
		return nil
	})
	return handle, err
}

func (g *GPU) bytesAt(where gpu.Location) *uint64 {
	if where == gpu.OnHost {
		return &g.used.HostBytes
	}
	return &g.used.DeviceBytes
}

func (d *device) ReleasePage(handle gpu.Page) error {
	return d.call(ReleasePage, func() error {
		p := d.pages[handle]
		if p == nil {
			return d.refuse("ReleasePage of unknown page %d", handle)
		}
		if p.mapped > 0 {
			return d.refuse("ReleasePage of page %d, which is still mapped", handle)
		}
		if s := p.uses.unordered(nil, 0, p.size); s != nil {
			d.violate("page %d was released while work queued on %s uses it", handle, s.name)
		}
		d.spend(releaseCost(p.size))
		*d.bytesAt(p.where) -= p.size
		delete(d.pages, handle)
		return nil
	})
}

func (d *device) Map(at gpu.Ptr, size uint64, handle gpu.Page) error {
	return d.call(Map, func() error {
		p := d.pages[handle]
		if p == nil {
			return d.refuse("Map of unknown page %d", handle)
		}
		return d.mapPage(at, size, p)
	})
}

func (d *device) mapPage(at gpu.Ptr, size uint64, p *page) error {
	r := d.driver.addresses.holding(at, size)
	switch {
	case size != p.size:
		return d.refuse("Map of %d bytes of page %d, which has %d", size, p.handle, p.size)
	case r == nil || at%granule != 0:
		return d.refuse("Map at %#x, which is not reserved or not aligned", at)
	}
	m := &mapping{at: at, page: p, within: r}
	for address := at; address < m.end(); address += granule {
		if d.mappings[address] != nil {
			return d.refuse("Map at %#x, where a page is mapped already", address)
		}
	}
	for address := at; address < m.end(); address += granule {
		d.mappings[address] = m
	}
	d.program.mapped(m)
	d.spend(mapCost)
	d.countMapping(m, 1)
	return nil
}

func (g *GPU) countMapping(m *mapping, change int) {
	m.within.mappings += change
	g.used.Mappings += change
	m.page.mapped += change
}

func (d *device) SetAccess(at gpu.Ptr, size uint64) error {
	return d.call(SetAccess, func() error {
		end, next := at+gpu.Ptr(size), at
		for m := d.mappings[next]; next < end && m != nil && m.at == next; m = d.mappings[next] {
			next = m.end()
		}
		if size == 0 || next != end {
			return d.refuse("SetAccess of %#x+%d, which is not a run of whole mapped pages", at, size)
		}
		for next = at; next < end; {
			m := d.mappings[next]
			m.accessible, next = true, m.end()
			if m.page.where == gpu.OnHost {
				d.spend(hostAccessCost)
			} else {
				d.spend(accessCost)
			}
		}
		return nil
	})
}

func (d *device) Unmap(at gpu.Ptr, size uint64) error {
	return d.call(Unmap, func() error {
		m := d.mappings[at]
		if m == nil || m.at != at || m.page.size != size {
			return d.refuse("Unmap of %#x+%d, which is not one whole mapping", at, size)
		}
		if s := m.users.unordered(nil); s != nil {
			d.violate("the page at %#x was unmapped while work queued on %s uses it", at, s.name)
		}
		d.program.unmapped(m)
		for address := at; address < m.end(); address += granule {
			delete(d.mappings, address)
		}
		if m.page.where == gpu.OnHost {
			d.spend(hostUnmapCost)
		} else {
			d.spend(unmapCost)
		}
		d.countMapping(m, -1)
		return nil
	})
}

// An Extent is a run of addresses on one physical page.
type Extent struct {
	At     gpu.Ptr
	Size   uint64
	Page   gpu.Page
	Offset uint64 // of At in the page
	Where  gpu.Location
}

// Backing lists what lies under a range, by address. It leaves out the
// addresses that a kernel could not use.
func (g *GPU) Backing(at gpu.Ptr, size uint64) []Extent {
	g.mu.Lock()
	defer g.mu.Unlock()
	var extents []Extent
	at = min(at, endAddress)
	end := at + gpu.Ptr(min(size, uint64(endAddress-at)))
	for at < end {
		m := g.mappingAt(at)
		if m == nil || !m.accessible {
			at = at&^(granule-1) + granule
			continue
		}
		length := uint64(min(end, m.end()) - at)
		extents = append(extents, Extent{At: at, Size: length, Page: m.page.handle, Offset: uint64(at - m.at), Where: m.page.where})
		at = m.end()
	}
	return extents
}
