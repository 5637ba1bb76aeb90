package simgpu

import (
	"errors"
	"slices"
)

// This file has what several processes share. Their kernels do not slow each other.
// They also share the clock, which a wait for a copy moves, so their copies never overlap.

// A board is one card's memory. The machine's lock guards it.
type board struct {
	users      []*GPU // one for each process that lives
	outside    uint64
	overdrafts int
	exports    []*page
}

// Usage is what all processes have from one card.
type Usage struct {
	Outside, Contexts      uint64
	DeviceBytes, HostBytes uint64 // in pages
	// Overdrafts counts the pages that were refused for lack of room.
	Overdrafts int
}

func (u Usage) onCard() uint64 { return u.Outside + u.Contexts + u.DeviceBytes }

func (b *board) usage() Usage {
	u := Usage{Outside: b.outside, Overdrafts: b.overdrafts}
	for _, g := range b.users {
		u.Contexts += g.context()
		u.DeviceBytes += g.used.DeviceBytes
		u.HostBytes += g.used.HostBytes
	}
	return u
}

// Usage is the same whichever process is asked.
func (g *GPU) Usage() Usage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.board.usage()
}

// Free is what nobody holds on the card. It needs no context.
func (g *GPU) Free() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.free()
}

func (g *GPU) hostFree() uint64 { return g.card.HostMemory - g.board.usage().HostBytes }

// NewProcess is the same machine as another process sees it, with contexts, addresses, streams and programs of its own.
func (d *Driver) NewProcess() *Driver {
	d.mu.Lock()
	defer d.mu.Unlock()
	other := &Driver{clock: d.clock, mu: d.mu, addresses: newAddressSpace()}
	for _, g := range d.gpus {
		other.gpus = append(other.gpus, newGPU(other, g.ordinal, g.card, g.board))
	}
	return other
}

var errKilled = errors.New("the process was killed")

// Kill ends the process's kernels and frees all that it has, at once. Its later calls fail, and are no violations.
func (d *Driver) Kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, g := range d.gpus {
		g.program.kill()
		g.killed, g.used = true, InUse{}
		g.board.users = slices.DeleteFunc(g.board.users, func(user *GPU) bool { return user == g })
		clear(g.pages)
		clear(g.mappings)
		clear(g.events)
	}
}

// kill may be called on a nil Program.
func (p *Program) kill() {
	if p == nil {
		return
	}
	p.catchUp()
	p.begun -= max(p.endsAt-p.now(), 0)
	p.jobs, p.unrun, p.endsAt = nil, 0, 0
	p.gate.endWait()
}
