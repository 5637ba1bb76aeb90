package cuda

import (
	"slices"
	"sync"

	"github.com/gpupolicy/gpupolicy/engine"
)

// mappings knows the page under each address, to keep clear of a fault in driver 580. If one address of
// a page is unmapped while another has no access yet, later mappings of that page fail with an unknown error.
type mappings struct {
	// mu is held across the driver's calls, whose order is what matters.
	mu        sync.Mutex
	byAddress map[engine.Ptr]mapping
	// closed has the addresses that wait for SetAccess.
	closed map[engine.Page][]engine.Ptr
}

type mapping struct {
	page engine.Page
	size uint64
}

func (m *mappings) add(at engine.Ptr, size uint64, page engine.Page) {
	if m.byAddress == nil {
		m.byAddress, m.closed = map[engine.Ptr]mapping{}, map[engine.Page][]engine.Ptr{}
	}
	m.byAddress[at] = mapping{page, size}
	m.closed[page] = append(m.closed[page], at)
}

// stopWaiting takes the mappings of a range out of closed.
func (m *mappings) stopWaiting(at engine.Ptr, size uint64) {
	for end := at + engine.Ptr(size); at < end; {
		found, known := m.byAddress[at]
		if !known {
			return // another process's page, which has access from the start
		}
		if rest := slices.DeleteFunc(m.closed[found.page], func(other engine.Ptr) bool { return other == at }); len(rest) > 0 {
			m.closed[found.page] = rest
		} else {
			delete(m.closed, found.page)
		}
		at += engine.Ptr(found.size)
	}
}

// inTurn is timed for the calls that change the mappings.
func (d *device) inTurn(calls func() error) error {
	return d.timed(func() error {
		d.mapped.mu.Lock()
		defer d.mapped.mu.Unlock()
		return calls()
	})
}

func (d *device) Map(at engine.Ptr, size uint64, page engine.Page) error {
	return d.inTurn(func() error {
		err := d.context.Map(uint64(at), size, uint64(page))
		if err == nil {
			d.mapped.add(at, size, page)
		}
		return markNoMemory(err)
	})
}

// SetAccess may run out of memory too: it is where the driver builds page tables.
func (d *device) SetAccess(at engine.Ptr, size uint64) error {
	return d.inTurn(func() error { return d.setAccess(at, size) })
}

func (d *device) setAccess(at engine.Ptr, size uint64) error {
	d.mu.Lock()
	users := d.users
	d.mu.Unlock()
	err := d.context.SetAccess(uint64(at), size, users)
	if err == nil {
		d.mapped.stopWaiting(at, size)
	}
	return markNoMemory(err)
}

// Unmap first gives access to the page's other addresses that wait for it.
func (d *device) Unmap(at engine.Ptr, size uint64) error {
	return d.inTurn(func() error {
		if leaving, known := d.mapped.byAddress[at]; known {
			for _, other := range slices.Clone(d.mapped.closed[leaving.page]) {
				if other == at {
					continue
				}
				if err := d.setAccess(other, leaving.size); err != nil {
					return err
				}
			}
		}
		err := d.context.Unmap(uint64(at), size)
		if err == nil {
			d.mapped.stopWaiting(at, size)
			delete(d.mapped.byAddress, at)
		}
		return err
	})
}
