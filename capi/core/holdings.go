//go:build cgo

package main

// #include "table.h"
import "C"

import "sync"

// A holding is memory that the program has from the driver itself, and that is
// charged to the limit for as long as anything refers to it.
type holding struct {
	device     int
	size       uint64
	references int
	context    uint64 // whose end frees it, or 0
	handle     uint64 // from cuMemCreate, or 0
}

type mapping struct {
	size uint64
	of   *holding // nil for memory that is not charged
}

// A holdingBook follows holdings to their end. The driver keeps a cuMemCreate
// allocation until it is both released and unmapped, in either order.
type holdingBook struct {
	mu       sync.Mutex
	pointers map[uint64]*holding
	handles  map[uint64]*holding
	mappings map[uint64]mapping
}

var programMemory = holdingBook{
	pointers: map[uint64]*holding{},
	handles:  map[uint64]*holding{},
	mappings: map[uint64]mapping{},
}

//export coreNote
func coreNote(event *C.core_event) {
	b := &programMemory
	b.mu.Lock()
	defer b.mu.Unlock()
	ptr, size, handle := uint64(event.ptr), uint64(event.size), uint64(event.handle)
	switch event.kind {
	case C.CORE_ALLOCATED:
		b.freed(ptr) // an earlier holding here ended unseen
		b.pointers[ptr] = &holding{device: int(event.device), size: size, references: 1, context: uint64(event.context)}
	case C.CORE_FREED:
		b.freed(ptr)
	case C.CORE_CREATED:
		b.handles[handle] = &holding{device: int(event.device), size: size, references: 1, handle: handle}
	case C.CORE_RETAINED:
		b.retain(handle)
	case C.CORE_RELEASED:
		b.drop(b.handles[handle])
	case C.CORE_MAPPED:
		b.mappings[ptr] = mapping{size, b.retain(handle)}
	case C.CORE_UNMAPPED:
		b.unmapped(ptr, size)
	case C.CORE_CONTEXT_GONE:
		for ptr, h := range b.pointers {
			if h.context == uint64(event.context) {
				b.freed(ptr)
			}
		}
	}
}

func (b *holdingBook) retain(handle uint64) *holding {
	h := b.handles[handle]
	if h != nil {
		h.references++
	}
	return h
}

func (b *holdingBook) drop(h *holding) {
	if h == nil {
		return
	}
	if h.references--; h.references == 0 {
		if b.handles[h.handle] == h {
			delete(b.handles, h.handle)
		}
		current.Load().Discharge(h.device, h.size)
	}
}

func (b *holdingBook) freed(ptr uint64) {
	b.drop(b.pointers[ptr])
	delete(b.pointers, ptr)
}

// unmapped takes a range of one mapping, or of several in a row.
func (b *holdingBook) unmapped(ptr, size uint64) {
	for end := ptr + size; ; {
		m, found := b.mappings[ptr]
		if !found || ptr+m.size > end {
			return
		}
		delete(b.mappings, ptr)
		b.drop(m.of)
		ptr += m.size
	}
}
