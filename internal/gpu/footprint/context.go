package footprint

import (
	"sync"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/nvml"
)

// largestContext is beyond any card's. A larger change was a neighbour's doing.
const largestContext = 2 * units.GiB

// contexts has what is known of this process's, by their cards' UUIDs.
var contexts struct {
	sync.Mutex
	watched    bool
	freeBefore map[string]uint64
	sizes      map[string]uint64
}

// WatchContexts has contexts measured from now on, which costs the start of NVML.
// One that is made unseen is later measured against the cards as they are now.
func WatchContexts() {
	contexts.Lock()
	defer contexts.Unlock()
	if !contexts.watched {
		contexts.watched, contexts.freeBefore, contexts.sizes = true, freeMemory(), map[string]uint64{}
	}
}

// BeforeContext says that a context is about to be made on a card.
func BeforeContext(uuid string) {
	contexts.Lock()
	defer contexts.Unlock()
	if contexts.watched {
		if free, known := freeMemory()[uuid]; known {
			contexts.freeBefore[uuid] = free
		}
	}
}

// AfterContext says that a card has a context of this process's by now.
func AfterContext(uuid string) {
	contexts.Lock()
	defer contexts.Unlock()
	before, looked := contexts.freeBefore[uuid]
	if !looked {
		return
	}
	delete(contexts.freeBefore, uuid)
	if free, known := freeMemory()[uuid]; known && free <= before && before-free <= largestContext {
		contexts.sizes[uuid] = before - free
	}
}

// Context is what the latest context took from a card as it was made.
func Context(uuid string) (bytes uint64, measured bool) {
	contexts.Lock()
	defer contexts.Unlock()
	bytes, measured = contexts.sizes[uuid]
	return bytes, measured
}

func freeMemory() map[string]uint64 {
	free := map[string]uint64{}
	cards, _ := nvml.Cards() // without NVML nothing is measured
	for _, card := range cards {
		if card.Total != 0 {
			free[card.UUID] = card.Free
		}
	}
	return free
}
