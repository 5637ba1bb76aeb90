// Package doctor describes the machine and the settings that a pool would meet.
// It creates no context, and whatever is missing is a finding, not an error.
package doctor

import (
	"fmt"
	"slices"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/gpu/hostmem"
	"github.com/gpupolicy/gpupolicy/internal/gpu/nvml"
)

// A Machine is the driver, the cards and the host.
type Machine struct {
	// Usable is set when a pool could be made on some card.
	Usable bool   `json:"usable"`
	Driver Driver `json:"driver"`
	// Cards has CUDA's devices in their order, then those that only NVML sees.
	Cards       []Card         `json:"cards"`
	Host        hostmem.Memory `json:"host_memory"`
	HostProblem string         `json:"host_memory_error,omitempty"`
}

// A Driver is what CUDA and NVML say of themselves. Either works without the other.
type Driver struct {
	CUDAVersion string `json:"cuda_version"`
	CUDAProblem string `json:"cuda_error,omitempty"`
	Version     string `json:"version"`
	NVMLProblem string `json:"nvml_error,omitempty"`
}

// A Card is one GPU. What is not known of it is null.
type Card struct {
	// Device is CUDA's number, and Index that of nvidia-smi.
	Device *int    `json:"device"`
	Index  *int    `json:"nvml_index"`
	Name   string  `json:"name"`
	UUID   string  `json:"uuid"`
	Total  uint64  `json:"total_bytes"`
	Free   *uint64 `json:"free_bytes"`
	// Supports is known only of CUDA's devices.
	Supports  *Support         `json:"supports"`
	Processes []engine.Process `json:"processes"`
	// Unlisted is memory in use that no listed process holds.
	Unlisted uint64 `json:"unlisted_bytes"`
	Problem  string `json:"error,omitempty"`
}

// Support is what a card can do for a pool.
type Support struct {
	Compute       string `json:"compute_capability"`
	VirtualMemory bool   `json:"virtual_memory"`
	HostPages     bool   `json:"host_pages"`
	// Peers are the devices whose memory this one's kernels can use.
	Peers []int `json:"peers"`
}

// ExamineMachine asks CUDA, NVML and the kernel.
func ExamineMachine() Machine {
	m := Machine{Cards: []Card{}}
	m.askCUDA()
	m.askNVML()
	var err error
	if m.Host, err = hostmem.Read(); err != nil {
		m.HostProblem = err.Error()
	}
	return m
}

func (m *Machine) askCUDA() {
	if version, err := cudriver.DriverVersion(); err == nil {
		m.Driver.CUDAVersion = version.String()
	}
	count, err := cudriver.DeviceCount()
	if err != nil {
		m.Driver.CUDAProblem = err.Error()
		return
	}
	var devices []*cudriver.Device
	for ordinal := range count {
		device, err := cudriver.FindDevice(ordinal)
		if err == nil {
			err = device.TryHostPagesWithoutContext()
		}
		if err != nil {
			m.Driver.CUDAProblem = fmt.Sprintf("device %d: %v", ordinal, err)
			continue
		}
		devices = append(devices, device)
	}
	for _, device := range devices {
		support := &Support{Compute: device.Compute, VirtualMemory: device.VirtualMemory, HostPages: device.HostPages, Peers: []int{}}
		for _, other := range devices {
			if reaches, _ := device.CanReach(other); reaches && other != device {
				support.Peers = append(support.Peers, other.Ordinal)
			}
		}
		m.Usable = m.Usable || device.VirtualMemory
		m.Cards = append(m.Cards, Card{Device: &device.Ordinal, Name: device.Name, UUID: device.UUID, Total: device.Total, Supports: support})
	}
}

func (m *Machine) askNVML() {
	m.Driver.Version, _ = nvml.DriverVersion() // Cards fails for the same reasons
	cards, err := nvml.Cards()
	if err != nil {
		m.Driver.NVMLProblem = err.Error()
		return
	}
	used := map[string]uint64{}
	for _, seen := range cards {
		at := slices.IndexFunc(m.Cards, func(card Card) bool { return card.UUID == seen.UUID })
		if at < 0 {
			at, m.Cards = len(m.Cards), append(m.Cards, Card{Name: seen.Name, UUID: seen.UUID, Total: seen.Total})
		}
		card := &m.Cards[at]
		card.Index = &seen.Index
		if seen.Total > 0 {
			card.Free = &seen.Free
			// CUDA's total, unlike NVML's, leaves out what the driver keeps for itself.
			used[card.UUID] = card.Total - min(card.Total, seen.Free)
		}
	}
	for i := range m.Cards {
		m.Cards[i].listProcesses(used[m.Cards[i].UUID])
	}
}

func (c *Card) listProcesses(used uint64) {
	processes, err := nvml.Processes(c.UUID)
	if err != nil {
		c.Problem = err.Error()
	} else {
		c.Processes = append([]engine.Process{}, processes...)
	}
	for _, process := range processes {
		used -= min(used, process.Bytes)
	}
	c.Unlisted = used
}
