package simgpu

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// A Call is a kind of driver call that can fail.
type Call int

// The calls, named as the methods of gpu.Driver and gpu.Device.
const (
	Open Call = iota
	FreeMemory
	HostMemory
	Processes
	ReserveAddresses
	FreeAddresses
	CreatePage
	ReleasePage
	Map
	SetAccess
	Unmap
	AllowPeer
	StreamID
	RecordEvent
	Copy
	EventDone
	WaitEvent
	StreamWait
	Synchronize
	MarkWork
	WaitWork // WorkMark.Wait
	Zero
	ExportPage
	MapExported
	callKinds
)

var callNames = [callKinds]string{
	"Open", "FreeMemory", "HostMemory", "Processes", "ReserveAddresses", "FreeAddresses",
	"CreatePage", "ReleasePage", "Map", "SetAccess", "Unmap", "AllowPeer",
	"StreamID", "RecordEvent", "Copy", "EventDone", "WaitEvent", "StreamWait", "Synchronize",
	"MarkWork", "WaitWork", "Zero", "ExportPage", "MapExported",
}

func (c Call) String() string {
	if c < 0 || c >= callKinds {
		return fmt.Sprintf("Call(%d)", int(c))
	}
	return callNames[c]
}

// Costs measured on an H100 with driver 580. Making the context is left out, as
// every allocator pays it.
const (
	createCost      = 13 * time.Microsecond
	mapCost         = 1 * time.Microsecond
	accessCost      = 33 * time.Microsecond // for each page
	unmapCost       = 22 * time.Microsecond
	hostAccessCost  = 260 * time.Microsecond
	hostUnmapCost   = 80 * time.Microsecond
	hostCreateAGiB  = 400 * time.Millisecond
	copyAGiB        = 25 * time.Millisecond
	zeroAGiB        = 430 * time.Microsecond // assumed from the speed at which a kernel reads
	freeMemoryCost  = 6 * time.Microsecond
	processesCost   = 350 * time.Microsecond
	recordEventCost = 240 * time.Nanosecond // also assumed for StreamWait
	queryEventCost  = 190 * time.Nanosecond
)

// releaseCost is the line through 14 µs at 2 MiB and 41 µs at 64 MiB.
func releaseCost(size uint64) time.Duration {
	return 13*time.Microsecond + perGiB(446*time.Microsecond, size)
}

func perGiB(cost time.Duration, size uint64) time.Duration {
	return time.Duration(float64(cost) * float64(size) / units.GiB)
}

// ErrInjected is the failure that FailNth and FailAll inject.
var ErrInjected = errors.New("injected fault")

// FailNth fails one call: the n-th from now, counting from 1, of the given
// kinds or, with none given, of any. Pass the result to [GPU.Inject].
func FailNth(n int, kinds ...Call) func(Call) error {
	fail := FailAll(kinds...)
	return func(c Call) error {
		err := fail(c)
		if err == nil {
			return nil
		}
		if n--; n != 0 {
			return nil
		}
		return err
	}
}

// FailAll fails every call of the given kinds or, with none given, of any.
func FailAll(kinds ...Call) func(Call) error {
	return func(c Call) error {
		if len(kinds) == 0 || slices.Contains(kinds, c) {
			return ErrInjected
		}
		return nil
	}
}

// Inject has fault asked before each call. An error fails the call, which then
// changes nothing. fault must not call the simulator; nil ends the injection.
func (g *GPU) Inject(fault func(Call) error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.fault = fault
}

// Calls counts the calls so far, failed ones too, of the given kinds or of all.
func (g *GPU) Calls(kinds ...Call) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	total := 0
	for kind, count := range g.calls {
		if len(kinds) == 0 || slices.Contains(kinds, Call(kind)) {
			total += count
		}
	}
	return total
}

// TimePages makes the calls on pages move the clock by what they cost, without firing timers.
// Until then only waits move it, which is what scenarios that have no kernels are written for.
func (g *GPU) TimePages() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.timed = true
}

// spend counts the cost of a call on a page.
func (g *GPU) spend(cost time.Duration) {
	if g.driverTime += cost; g.timed {
		g.driver.clock.skipTo(later(g.driver.clock.Elapsed(), cost))
	}
}

// DriverTime is the modelled cost of the calls and copies so far. It is counted apart from the clock.
func (g *GPU) DriverTime() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.driverTime
}
