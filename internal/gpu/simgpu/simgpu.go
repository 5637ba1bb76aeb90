// Package simgpu is a simulated GPU for replays and tests: an gpu.Driver with a
// virtual clock, queued work, the driver's measured costs and injected faults.
// It keeps books, not bytes, so a card of any size costs nothing.
//
// The engine sees a card as an gpu.Device. The program or the test sees the
// same card as a [GPU], where it queues work and reads what happened. A [Program]
// runs kernels there in the background, behind a [Gate]. [Driver.NewProcess] puts
// another process on the same cards.
//
// The simulator is stricter than a real card, where a missing wait often goes
// unnoticed. Work counts as running until the engine has seen it end, however
// short it is, and whatever would then be unsafe is reported by [GPU.Err].
package simgpu

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// ErrNoDevice is Open's answer to an ordinal that has no card.
var ErrNoDevice = errors.New("no such simulated device")

// A Card describes one simulated GPU.
type Card struct {
	Name string
	// Total is the card's memory. Zero means an H100's.
	Total uint64
	// Context is what a process's context takes from the card while it is open.
	Context uint64
	// HostMemory is what host pages may take in all. Zero means 256 GiB.
	HostMemory uint64
	// NoHostPages models a driver that cannot back device addresses with host memory.
	NoHostPages bool
}

// H100 is the card on which the modelled costs were measured.
func H100() Card {
	return Card{
		Name:       "Simulated H100 80GB",
		Total:      85_017_493_504,
		Context:    526 * units.MiB,
		HostMemory: 256 * units.GiB,
	}
}

// A Driver is a machine with simulated cards, as one process sees it. It is safe from any goroutine.
type Driver struct {
	clock *Clock
	gpus  []*GPU

	mu        *sync.Mutex // the machine's; guards addresses and the state of every GPU and board
	addresses addressSpace
}

// New makes a machine with the given cards, or with one H100 if none is given.
func New(cards ...Card) *Driver {
	if len(cards) == 0 {
		cards = []Card{H100()}
	}
	d := &Driver{clock: &Clock{}, mu: &sync.Mutex{}, addresses: newAddressSpace()}
	for ordinal, card := range cards {
		card.Name = cmp.Or(card.Name, "Simulated GPU")
		card.Total = cmp.Or(card.Total, H100().Total)
		card.HostMemory = cmp.Or(card.HostMemory, H100().HostMemory)
		d.gpus = append(d.gpus, newGPU(d, ordinal, card, &board{}))
	}
	return d
}

// Clock is the machine's virtual time. Give it to the engine too.
func (d *Driver) Clock() *Clock { return d.clock }

// GPU returns a card's controls, or nil if there is no such card.
func (d *Driver) GPU(ordinal int) *GPU {
	if ordinal < 0 || ordinal >= len(d.gpus) {
		return nil
	}
	return d.gpus[ordinal]
}

// Open creates the card's context, or joins it.
func (d *Driver) Open(ordinal int) (gpu.Device, error) {
	g := d.GPU(ordinal)
	if g == nil {
		return nil, fmt.Errorf("%w: asked for device %d of %d", ErrNoDevice, ordinal, len(d.gpus))
	}
	dev := &device{GPU: g}
	err := dev.call(Open, func() error {
		if g.used.Opens == 0 && g.card.Context > g.free() {
			return fmt.Errorf("creating a context of %s with %s free: %w",
				units.Size(g.card.Context), units.Size(g.free()), gpu.ErrDriverFull)
		}
		g.used.Opens++
		return nil
	})
	if err != nil {
		return nil, err
	}
	return dev, nil
}
