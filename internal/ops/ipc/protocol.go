package ipc

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
)

// A request is a line of JSON on a link. It starts a loan, or with no block ends one.
type request struct {
	Loan  name          `json:"loan"` // the importer's choice, and the name of its chute
	Block *alloc.Export `json:"block,omitempty"`
}

// A reply answers each request, in order. One with a layout comes after the exporter has connected to the chute.
type reply struct {
	Layout alloc.Layout `json:"layout,omitzero"`
	Error  string       `json:"error,omitempty"`
	// Invalid is set if the fault is the ticket's.
	Invalid bool `json:"invalid,omitempty"`
}

const (
	longestRequest = 1 << 10
	longestReply   = 8 << 20 // a block of 2 TiB on the smallest pages
)

// checkUser admits not even root: a page may hold a neighbour's data too.
func checkUser(peer *unix.Ucred, err error, user int) error {
	if err == nil && int(peer.Uid) != user {
		return fmt.Errorf("memory is shared only between the processes of one user, and the other is user %d's", peer.Uid)
	}
	return err
}
