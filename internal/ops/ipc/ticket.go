// Package ipc shares blocks between the processes of one user.
//
// The exporter gives out a ticket, which names its socket and a block. The importer then:
//  1. opens a link to that socket, unless it has one, and asks for a loan of the block;
//  2. gets the pages' descriptors over a chute, one at a time, and maps each;
//  3. once it has unmapped them, ends the loan over the link.
//
// A link lasts, so it is among the library's own descriptors. The driver knows only
// the program's, so a chute is among those, and lasts for one block.
//
// The sockets are abstract: they need no folder, and end with their process. Anyone
// may connect to one, so both ends of each connection check who is at the other.
package ipc

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
)

// A Ticket is as long as the driver's IPC handle. One block has one ticket, since receivers cache by its bytes.
type Ticket [64]byte

// mark is GPUPOLICY_TICKET_MARK of capi/adapter.h.
const mark = "gpupolicy"

// version covers the ticket and the messages.
const version = 1

// A name is part of a socket's address.
type name [16]byte

// newName does not use math/rand, whose seed may be the same in all the children of one fork server.
func newName() (n name) {
	_, _ = rand.Read(n[:]) // it never fails
	return n
}

func (n name) address() string { return fmt.Sprintf("@gpupolicy-ipc-%x", n[:]) }

// A claim is what a ticket says.
type claim struct {
	Mark     [len(mark)]byte
	Version  uint8
	Device   uint16
	PID      uint32 // only for messages
	Exporter name
	Ptr      uint64
	Serial   uint64
}

func (c claim) ticket() (t Ticket) {
	c.Mark, c.Version = [len(mark)]byte([]byte(mark)), version
	_, _ = binary.Encode(t[:], binary.LittleEndian, c) // it fits
	return t
}

func (t Ticket) claim() (c claim, err error) {
	_, _ = binary.Decode(t[:], binary.LittleEndian, &c)
	switch {
	case string(c.Mark[:]) != mark:
		return c, invalid.Errorf("the handle is not one of gpupolicy's")
	case c.Version != version:
		return c, invalid.Errorf("the handle is from another release of gpupolicy: use the same one in both processes")
	}
	return c, nil
}

func (c claim) block() alloc.Export {
	return alloc.Export{Device: int(c.Device), Ptr: alloc.Ptr(c.Ptr), Serial: c.Serial}
}
