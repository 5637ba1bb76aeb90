package simgpu

import (
	"fmt"
	"os"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// A device is one Open of a GPU: the engine's side of the card.
type device struct {
	*GPU
	closed bool // guarded by mu
}

// call counts a driver call and runs it under the lock, unless it is to fail.
func (d *device) call(kind Call, run func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.program.catchUp()
	d.calls[kind]++
	if d.killed {
		return errKilled
	}
	if d.closed {
		return d.refuse("%v after Close", kind)
	}
	if d.fault != nil {
		if err := d.fault(kind); err != nil {
			return fmt.Errorf("%v: %w", kind, err)
		}
	}
	return run()
}

// Info describes the card. It needs no context.
func (g *GPU) Info() gpu.DeviceInfo {
	return gpu.DeviceInfo{
		Name:      g.card.Name,
		UUID:      fmt.Sprintf("GPU-00000000-0000-0000-0000-%012x", g.ordinal),
		Total:     g.card.Total,
		HostPages: !g.card.NoHostPages,
	}
}

func (d *device) FreeMemory() (free uint64, err error) {
	err = d.call(FreeMemory, func() error {
		d.driverTime += freeMemoryCost
		free = d.free()
		return nil
	})
	return free, err
}

func (d *device) HostMemory() (total, available uint64, err error) {
	err = d.call(HostMemory, func() error {
		total, available = d.card.HostMemory, d.hostFree()
		return nil
	})
	return total, available, err
}

// Processes names the neighbours as one process, whose id is unknown.
func (d *device) Processes() (list []gpu.Process, err error) {
	err = d.call(Processes, func() error {
		d.driverTime += processesCost
		own := d.context() + d.used.DeviceBytes
		list = []gpu.Process{{PID: os.Getpid(), Bytes: own, Self: true}}
		if others := d.board.usage().onCard() - own; others > 0 {
			list = append(list, gpu.Process{Name: "simulated neighbours", Bytes: others})
		}
		return nil
	})
	return list, err
}

func (d *device) AllowPeer(ordinal int) error {
	return d.call(AllowPeer, func() error {
		peer := d.driver.GPU(ordinal)
		if peer == nil {
			return fmt.Errorf("%w: asked for peer %d of %d", ErrNoDevice, ordinal, len(d.driver.gpus))
		}
		if peer != d.GPU && !slices.Contains(d.peers, peer) {
			d.peers = append(d.peers, peer)
		}
		return nil
	})
}

func (d *device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed && !d.killed {
		d.closed = true
		d.used.Opens--
	}
	return nil
}
