package hostmem

import (
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
)

// mostNodes is the kernel's own limit.
const mostNodes = 1024

// Nodes lists the NUMA nodes that have processors and memory for this process,
// the preferred one first. Where that is not known, it lists that one alone.
func Nodes(preferred int) (found []int) {
	guest.Apart(func() { found = nodes(os.DirFS("/"), preferred) })
	return found
}

func nodes(root fs.FS, preferred int) []int {
	// A node with memory and no processor may be a GPU's own memory.
	withMemory, _ := fs.ReadFile(root, "sys/devices/system/node/has_memory")
	withCPU, _ := fs.ReadFile(root, "sys/devices/system/node/has_cpu")
	usable := intersect(parseList(string(withMemory)), parseList(string(withCPU)))

	status, _ := fs.ReadFile(root, "proc/self/status")
	if _, rest, ok := strings.Cut(string(status), "Mems_allowed_list:"); ok {
		allowed, _, _ := strings.Cut(rest, "\n")
		usable = intersect(usable, parseList(allowed))
	}
	if len(usable) == 0 {
		return []int{preferred}
	}
	if at := slices.Index(usable, preferred); at > 0 {
		usable = slices.Insert(slices.Delete(usable, at, at+1), 0, preferred)
	}
	return usable
}

func intersect(some, others []int) []int {
	return slices.DeleteFunc(some, func(node int) bool { return !slices.Contains(others, node) })
}

// parseList reads the kernel's "0-3,8".
func parseList(text string) []int {
	var list []int
	for part := range strings.SplitSeq(strings.TrimSpace(text), ",") {
		low, high, isRange := strings.Cut(part, "-")
		if !isRange {
			high = low
		}
		first, firstErr := strconv.Atoi(low)
		last, lastErr := strconv.Atoi(high)
		if firstErr != nil || lastErr != nil {
			return nil
		}
		for node := first; node <= min(last, mostNodes); node++ {
			list = append(list, node)
		}
	}
	return list
}
