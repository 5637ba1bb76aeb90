package cuda

import (
	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/gpu/footprint"
	"github.com/gpupolicy/gpupolicy/internal/gpu/nvml"
)

// retainMeasured creates the primary context or joins it, and has its size noted for a process limit.
func retainMeasured(card *cudriver.Device) (cudriver.Context, error) {
	if active, err := card.HasContext(); !active && err == nil {
		footprint.BeforeContext(card.UUID)
	}
	context, err := card.Retain()
	if err == nil {
		footprint.AfterContext(card.UUID)
	}
	return context, err
}

// Processes goes by UUID, since CUDA_VISIBLE_DEVICES renumbers the cards for CUDA alone.
func (d *device) Processes() ([]engine.Process, error) {
	list, err := nvml.Processes(d.card.UUID)
	if pid, found := d.self.PID(); found {
		for i := range list {
			list[i].Self = list[i].PID == pid
		}
	}
	return list, err
}

func (d *device) ProcessMemory() (bytes uint64, seen bool) { return d.self.Memory(d.card.UUID, d) }

func (d *device) ContextMemory() (bytes uint64, measured bool) { return footprint.Context(d.card.UUID) }
