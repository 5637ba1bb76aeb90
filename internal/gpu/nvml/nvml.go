// Package nvml says who holds a card's memory, without creating a context.
package nvml

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// ErrUnavailable is the cause of every error where NVML is missing or does not start.
var ErrUnavailable = errors.New("NVML is not available")

// A Card is one GPU of the machine or one MIG slice, visible to CUDA or not.
type Card struct {
	Index      int // as nvidia-smi counts; a slice has its card's
	Name, UUID string
	// Memory is in bytes, and all zero where the card does not tell.
	Total, Free uint64
}

// describe merges the entries of each process, names it, and sorts by size.
func describe(users []gpu.Process) []gpu.Process {
	var list []gpu.Process
	for _, user := range users {
		// One that both computes and draws is listed twice, each time with all its memory.
		if at := slices.IndexFunc(list, func(p gpu.Process) bool { return p.PID == user.PID }); at >= 0 && user.PID != 0 {
			list[at].Bytes = max(list[at].Bytes, user.Bytes)
			continue
		}
		guest.Apart(func() { user.Name = processName(user.PID) })
		user.Self = user.PID == os.Getpid()
		list = append(list, user)
	}
	slices.SortStableFunc(list, func(a, b gpu.Process) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return list
}

// SharesPIDs reports whether a pid is known to mean the same here as to NVML.
var SharesPIDs = sync.OnceValue(func() bool {
	const hostNamespace = "pid:[4026531836]" // a constant of the kernel
	namespace, _ := os.Readlink("/proc/thread-self/ns/pid")
	return namespace == hostNamespace
})

// processName is empty unless the pid is known to mean the same here as to NVML.
// In a container NVML may give the host's pids, which name other processes or none.
func processName(pid int) string {
	if !SharesPIDs() {
		maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		if !bytes.Contains(maps, []byte("/libcuda.so")) && !bytes.Contains(maps, []byte("/dev/nvidia")) {
			return ""
		}
	}
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return units.Plain(strings.TrimSpace(string(name)))
}
