// Package footprint finds what this process has on a card, as nvidia-smi counts it.
package footprint

import (
	"os"
	"sync"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/nvml"
)

const (
	granule = 2 * units.MiB
	// A probe can fail by chance: the card is full, another thread allocates, or another process probes alike.
	probesAtOnce, probesInAll = 3, 30
)

// Pages is the part of a gpu.Device that a probe needs.
type Pages interface {
	CreatePage(size uint64, where gpu.Location) (gpu.Page, error)
	ReleasePage(page gpu.Page) error
}

// A Finder knows this process's entry in one card's list of processes. It is safe from any goroutine.
//
// In a container NVML may list the process under the host's number, and another under its own.
// So the Finder takes a small page for a moment, and sees whose figure follows.
type Finder struct {
	mu     sync.Mutex
	pid    int
	found  bool
	probes int
}

// Memory is the process's figure, unless NVML hides it.
func (f *Finder) Memory(uuid string, pages Pages) (bytes uint64, seen bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for try := 0; !f.found && try < probesAtOnce && f.probes < probesInAll; try++ {
		f.probes++
		f.pid, f.found = probe(uuid, pages, uint64(1+(os.Getpid()+f.probes)%7)*granule)
	}
	pid := f.pid
	if !f.found {
		if pid = os.Getpid(); !nvml.SharesPIDs() {
			return 0, false
		}
	}
	bytes = figures(uuid)[pid]
	return bytes, bytes > 0
}

// PID is the number that NVML knows the process by, if Memory has found it.
func (f *Finder) PID() (pid int, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pid, f.found
}

func probe(uuid string, pages Pages, size uint64) (pid int, found bool) {
	before := figures(uuid)
	if len(before) == 0 {
		return 0, false
	}
	page, err := pages.CreatePage(size, gpu.OnDevice)
	if err != nil {
		return 0, false
	}
	during := figures(uuid)
	if pages.ReleasePage(page) != nil {
		return 0, false
	}
	matches := 0
	for candidate, after := range figures(uuid) {
		if before[candidate] == after && during[candidate] == after+size {
			pid = candidate
			matches++
		}
	}
	return pid, matches == 1
}

// figures leaves out a number that is listed twice: a sandbox shows all its processes as one.
func figures(uuid string) map[int]uint64 {
	users, _ := nvml.Computing(uuid) // with no list, nobody is seen
	byPID, times := map[int]uint64{}, map[int]int{}
	for _, user := range users {
		byPID[user.PID] = user.Bytes
		if times[user.PID]++; times[user.PID] > 1 {
			delete(byPID, user.PID)
		}
	}
	return byPID
}
