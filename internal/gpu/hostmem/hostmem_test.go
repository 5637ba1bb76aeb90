package hostmem

import (
	"slices"
	"testing"
	"testing/fstest"
)

const gib = 1 << 30

func machine(files map[string]string) fstest.MapFS {
	root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 67108864 kB\nMemFree: 1 kB\nMemAvailable:  33554432 kB\n")}}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return root
}

func TestRead(t *testing.T) {
	const unified = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
	for name, c := range map[string]struct {
		files map[string]string
		want  Memory
	}{
		"no cgroups": {nil, Memory{Total: 64 * gib, Available: 32 * gib}},
		"a parent's limit, with file cache that can be dropped": {map[string]string{
			"proc/self/cgroup":                  "0::/job/step\n",
			"proc/self/mountinfo":               unified,
			"sys/fs/cgroup/job/step/memory.max": "max\n",
			"sys/fs/cgroup/job/memory.max":      "17179869184\n",
			"sys/fs/cgroup/job/memory.current":  "10737418240\n",
			"sys/fs/cgroup/job/memory.stat":     "file 5368709120\nshmem 1073741824\nactive_file 3221225472\ninactive_file 1073741824\n",
		}, Memory{Total: 16 * gib, Available: 10 * gib, Limited: true}},
		"a container over its memory.high": {map[string]string{
			"proc/self/cgroup":             "0::/\n",
			"proc/self/mountinfo":          unified,
			"sys/fs/cgroup/memory.max":     "17179869184\n",
			"sys/fs/cgroup/memory.high":    "8589934592\n",
			"sys/fs/cgroup/memory.current": "9000000000\n",
		}, Memory{Total: 8 * gib, Limited: true}},
		"version 1 in a container, mounted at its own cgroup": {map[string]string{
			"proc/self/cgroup":                           "5:cpu:/\n4:memory:/docker/abc\n0::/\n",
			"proc/self/mountinfo":                        "40 36 0:36 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "17179869184\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "2147483648\n",
			"sys/fs/cgroup/memory/memory.stat":           "inactive_file 5\nactive_file 7\ntotal_inactive_file 536870912\ntotal_active_file 536870912\n",
		}, Memory{Total: 16 * gib, Available: 15 * gib, Limited: true}},
		"version 1 with no limit": {map[string]string{
			"proc/self/cgroup":                           "4:memory:/\n",
			"proc/self/mountinfo":                        "40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
		}, Memory{Total: 64 * gib, Available: 32 * gib}},
	} {
		if got, err := read(machine(c.files)); err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}
	if _, err := read(machine(map[string]string{"proc/meminfo": "MemTotal: lots\n"})); err == nil {
		t.Error("read a meminfo with no numbers")
	}
}

func TestNodes(t *testing.T) {
	twoSocketsAndAGPU := machine(map[string]string{
		"sys/devices/system/node/has_memory": "0-1,3,8\n",
		"sys/devices/system/node/has_cpu":    "0-3\n",
		"proc/self/status":                   "Name:\tx\nMems_allowed_list:\t1-8\nother:\t1\n",
	})
	for preferred, want := range map[int][]int{3: {3, 1}, 2: {1, 3}} {
		if got := nodes(twoSocketsAndAGPU, preferred); !slices.Equal(got, want) {
			t.Errorf("preferring node %d: got %v, want %v", preferred, got, want)
		}
	}
	if got := nodes(machine(nil), 0); !slices.Equal(got, []int{0}) {
		t.Errorf("without NUMA: got %v", got)
	}
}
