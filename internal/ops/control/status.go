package control

import (
	"bytes"
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/guest"
)

const (
	// MaxNames bounds a reply, and the series of an exporter, when a program tags each request apart.
	MaxNames        = 256
	maxCommandBytes = 512
)

// Largest orders clients or tags by live bytes, then by peak, then by name.
func Largest(usage map[string]engine.Usage) []string {
	return slices.SortedFunc(maps.Keys(usage), func(a, b string) int {
		return cmp.Or(cmp.Compare(usage[b].Live, usage[a].Live), cmp.Compare(usage[b].PeakLive, usage[a].PeakLive), cmp.Compare(a, b))
	})
}

func (d *Device) keepLargestNames() {
	for _, usage := range []map[string]engine.Usage{d.Clients, d.Tags} {
		for _, name := range Largest(usage)[min(len(usage), MaxNames):] {
			delete(usage, name)
			d.NamesOmitted++
		}
	}
}

// States are those of a device. A process has the first that any of its devices has.
var States = []string{"paused", "waiting", "running", "idle", "offloaded"}

// sumUpState is the client's to do, since a pool of the first release tells of no state.
func (s *Status) sumUpState() {
	for i := range s.Devices {
		if d := &s.Devices[i]; d.State == "" {
			d.State = "running"
			if d.Paused {
				d.State = "paused"
			}
		}
	}
	s.State = "running"
	for _, state := range States {
		if slices.ContainsFunc(s.Devices, func(d Device) bool { return d.State == state }) {
			s.State = state
			return
		}
	}
}

// CommandLine is the process's own, on one line. It reads /proc, since a Go library that a C program loads may have no os.Args.
func CommandLine() string {
	raw, err := guest.Get(func() ([]byte, error) { return os.ReadFile("/proc/thread-self/cmdline") })
	if err != nil {
		return ""
	}
	words := strings.Split(string(bytes.TrimRight(raw, "\x00")), "\x00")
	if len(words) > 1 || !strings.Contains(words[0], " ") { // else a title that the process gave itself
		words[0] = filepath.Base(words[0])
	}
	line := strings.Join(strings.Fields(strings.Join(words, " ")), " ") // a script given with -c has lines
	return line[:min(len(line), maxCommandBytes)]
}
