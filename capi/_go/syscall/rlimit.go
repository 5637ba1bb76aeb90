//go:build unix

// Go would raise the limit on open files, for the program and its children too.

package syscall

import "sync/atomic"

var origRlimitNofile atomic.Pointer[Rlimit]

func Setrlimit(resource int, limit *Rlimit) error { return setrlimit(resource, limit) }
