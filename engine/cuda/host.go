package cuda

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/gpu/hostmem"
)

// readingLife spares most policy calls the reading of several files in /proc and /sys.
const readingLife = 250 * time.Millisecond

// hostMemory keeps account of the host memory that one device may still pin.
type hostMemory struct {
	mu      sync.Mutex
	reading hostmem.Memory
	readAt  time.Time // zero when the reading is out of date
	nodes   []int
	pages   map[uint64]uint64 // the size of each host page
	pinned  uint64
}

func (d *device) HostMemory() (total, available uint64, err error) {
	d.host.mu.Lock()
	defer d.host.mu.Unlock()
	if time.Since(d.host.readAt) > readingLife {
		if err := d.host.refresh(); err != nil {
			return 0, 0, err
		}
	}
	return d.host.reading.Total, d.host.available(), nil
}

func (h *hostMemory) refresh() (err error) {
	if h.reading, err = hostmem.Read(); err == nil {
		h.readAt = time.Now()
	}
	return err
}

// available holds to a cgroup's limit even if the driver does not charge its pages there.
func (h *hostMemory) available() uint64 {
	return min(h.reading.Available, h.reading.Total-min(h.reading.Total, h.pinned))
}

// createHostPage looks at the host first: the driver would take the page all the
// same, and leave the refusal to the kernel's OOM killer.
func (d *device) createHostPage(size uint64) (page uint64, err error) {
	if !d.card.HostPages {
		return 0, fmt.Errorf("host pages on device %d: %w", d.card.Ordinal, errors.ErrUnsupported)
	}
	h := &d.host
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.refresh(); err != nil {
		return 0, err
	}
	if size > h.available() {
		return 0, fmt.Errorf("%w: of the %s of host memory that the process may use, %s is left for a page of %s",
			engine.ErrDriverFull, units.Size(h.reading.Total), units.Size(h.available()), units.Size(size))
	}
	if h.nodes == nil {
		h.nodes, h.pages = hostmem.Nodes(d.card.HostNode), map[uint64]uint64{}
	}
	for _, node := range h.nodes {
		page, err = d.context.CreatePage(d.card, size, cudriver.HostMemory(node))
		if !errors.Is(err, cudriver.ErrOutOfMemory) {
			break
		}
	}
	if err == nil {
		h.pages[page] = size
		h.pinned += size
		h.readAt = time.Time{}
	}
	return page, err
}

func (h *hostMemory) released(page uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if size, onHost := h.pages[page]; onHost {
		delete(h.pages, page)
		h.pinned -= size
		h.readAt = time.Time{}
	}
}
