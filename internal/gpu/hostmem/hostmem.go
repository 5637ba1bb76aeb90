// Package hostmem says how much host memory the process may pin.
package hostmem

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// Memory is the host memory that the process may use.
type Memory struct {
	// Total is the machine's memory, or the lowest limit of the cgroups above the process.
	Total uint64 `json:"total_bytes"`
	// Available is what can still be taken before the kernel has to swap or kill.
	Available uint64 `json:"available_bytes"`
	// Limited is set when Total comes from a cgroup.
	Limited bool `json:"limited_by_cgroup"`
}

// Read asks the kernel.
func Read() (Memory, error) {
	return guest.Get(func() (Memory, error) { return read(os.DirFS("/")) })
}

func read(root fs.FS) (Memory, error) {
	meminfo, err := fs.ReadFile(root, "proc/meminfo")
	if err != nil {
		return Memory{}, fmt.Errorf("reading the host's memory: %w", err)
	}
	total, hasTotal := field(meminfo, "MemTotal:")
	available, hasAvailable := field(meminfo, "MemAvailable:")
	if !hasTotal || !hasAvailable {
		return Memory{}, errors.New("reading the host's memory: /proc/meminfo lacks MemTotal or MemAvailable")
	}
	m := Memory{Total: total * units.KiB, Available: available * units.KiB}
	for _, group := range cgroups(root) {
		limit, limited := group.limit(root)
		if !limited {
			continue
		}
		if limit < m.Total {
			m.Total, m.Limited = limit, true
		}
		m.Available = min(m.Available, limit-min(limit, group.used(root)))
	}
	return m, nil
}

// field finds the number after a key in a file of "key number" lines.
func field(file []byte, key string) (uint64, bool) {
	for line := range strings.Lines(string(file)) {
		if !strings.HasPrefix(line, key) {
			continue
		}
		if words := strings.Fields(line); len(words) >= 2 && words[0] == key {
			number, err := strconv.ParseUint(words[1], 10, 64)
			return number, err == nil
		}
	}
	return 0, false
}

// A cgroup is one folder of a memory controller.
type cgroup struct {
	dir   string
	names *controller
}

// A controller names the files of one version of cgroups.
type controller struct {
	limits      []string
	usage       string
	reclaimable []string // keys in memory.stat; shared memory and locked pages are under neither
}

var (
	version1 = controller{[]string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", []string{"total_active_file", "total_inactive_file"}}
	// Over memory.high a process is not killed, but with pinned memory it is throttled for good.
	version2 = controller{[]string{"memory.max", "memory.high"}, "memory.current", []string{"active_file", "inactive_file"}}
)

func (g cgroup) number(root fs.FS, name string) (uint64, bool) {
	text, _ := fs.ReadFile(root, path.Join(g.dir, name))
	number, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	return number, err == nil
}

func (g cgroup) limit(root fs.FS) (limit uint64, limited bool) {
	limit = 1 << 62 // version 1 spells "no limit" as a number above this
	for _, name := range g.names.limits {
		if number, ok := g.number(root, name); ok && number < limit {
			limit, limited = number, true
		}
	}
	return limit, limited
}

// used leaves out the file cache that the kernel drops before it kills.
func (g cgroup) used(root fs.FS) uint64 {
	usage, _ := g.number(root, g.names.usage)
	stat, _ := fs.ReadFile(root, path.Join(g.dir, "memory.stat"))
	for _, key := range g.names.reclaimable {
		cache, _ := field(stat, key)
		usage -= min(usage, cache)
	}
	return usage
}

// cgroups lists the process's memory cgroup and those above it, as far as they are mounted.
func cgroups(root fs.FS) []cgroup {
	membership, _ := fs.ReadFile(root, "proc/self/cgroup")
	own := map[*controller]string{}
	for line := range strings.Lines(string(membership)) {
		switch parts := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(parts) < 3:
		case parts[1] == "":
			own[&version2] = parts[2]
		case slices.Contains(strings.Split(parts[1], ","), "memory"):
			own[&version1] = parts[2]
		}
	}

	var groups []cgroup
	mounts, _ := fs.ReadFile(root, "proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		names, top, point := parseMount(line)
		if own[names] == "" {
			continue
		}
		// In a container the mount's top is often the process's own cgroup.
		below, inside := strings.CutPrefix(own[names]+"/", strings.TrimSuffix(top, "/")+"/")
		if !inside {
			below = ""
		}
		for dir := path.Clean("/" + below); ; dir = path.Dir(dir) {
			groups = append(groups, cgroup{strings.TrimPrefix(path.Join(point, dir), "/"), names})
			if dir == "/" {
				break
			}
		}
	}
	return groups
}

// parseMount reads a line of mountinfo. names is nil unless it mounts a memory controller.
func parseMount(line string) (names *controller, top, point string) {
	before, after, _ := strings.Cut(line, " - ")
	mount, filesystem := strings.Fields(before), strings.Fields(after)
	switch {
	case len(mount) < 5 || len(filesystem) < 3:
		return nil, "", ""
	case filesystem[0] == "cgroup2":
		names = &version2
	case filesystem[0] == "cgroup" && slices.Contains(strings.Split(filesystem[2], ","), "memory"):
		names = &version1
	}
	return names, mount[3], mount[4]
}
