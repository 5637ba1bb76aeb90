package conformance

import (
	"errors"
	"math"
	"regexp"
	"sync"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

func TestDeviceDescribesItself(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		info := r.dev.Info()
		uuid := regexp.MustCompile(`^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
		if info.Name == "" || !uuid.MatchString(info.UUID) || !info.HostPages {
			r.Errorf("info is %+v", info)
		}
		if free := get(r.dev.FreeMemory())(r); free == 0 || free > info.Total {
			r.Errorf("%d bytes are free of %d", free, info.Total)
		}
		total, available, err := r.dev.HostMemory()
		if err != nil || available == 0 || available > total {
			r.Errorf("%d host bytes are available of %d: %v", available, total, err)
		}
	})
}

func TestOpenRefusesAMissingDeviceAndJoinsAnOpenOne(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		for _, ordinal := range []int{-1, 99} {
			if _, err := r.driver.Open(ordinal); err == nil {
				r.Errorf("opened device %d", ordinal)
			}
		}
		free := get(r.dev.FreeMemory())(r)
		second := get(r.driver.Open(0))(r)
		equal(r, "free after a second Open", get(second.FreeMemory())(r), free)
		must(r, second.Close())
		must(r, second.Close())
		if _, err := second.FreeMemory(); err == nil {
			r.Error("a closed Device answered")
		}
		equal(r, "free after its Close", get(r.dev.FreeMemory())(r), free)
	})
}

func TestAddressesAreFreeAndAligned(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		free := get(r.dev.FreeMemory())(r)
		first, second := r.reserve(small), r.reserve(4*units.TiB)
		if first%large != 0 || second%large != 0 || (first >= second && first < second+4*units.TiB) {
			r.Errorf("reserved %#x and %#x", first, second)
		}
		equal(r, "free", get(r.dev.FreeMemory())(r), free)
	})
}

func TestPagesTakeMemoryUntilReleased(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		free := get(r.dev.FreeMemory())(r)
		page := get(r.dev.CreatePage(large, engine.OnDevice))(r)
		r.page(large, engine.OnHost)
		equal(r, "free with a page on each side", get(r.dev.FreeMemory())(r), free-large)
		must(r, r.dev.ReleasePage(page))
		equal(r, "free after the release", get(r.dev.FreeMemory())(r), free)
	})
}

func TestTooLargeAPageIsNoMemory(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		host, _, err := r.dev.HostMemory()
		must(r, err)
		for where, total := range map[engine.Location]uint64{engine.OnDevice: r.dev.Info().Total, engine.OnHost: host} {
			if _, err := r.dev.CreatePage(total/large*large+large, where); !errors.Is(err, engine.ErrDriverFull) {
				r.Errorf("a page larger than location %d: %v", where, err)
			}
		}
		if _, err := r.dev.ReserveAddresses(math.MaxUint64 &^ (1<<40 - 1)); err == nil {
			r.Error("reserved all addresses")
		}
	})
}

func TestBadCallsFailAndChangeNothing(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		base := r.reserve(2 * large)
		r.place(base, large, r.page(large, engine.OnDevice))
		spare := r.page(large, engine.OnDevice)
		_, oddPage := r.dev.CreatePage(small+1, engine.OnDevice)
		_, unknownEvent := r.dev.EventDone(12345)
		for what, err := range map[string]error{
			"a page of an odd size":    oddPage,
			"an unknown event":         unknownEvent,
			"mapping over a mapping":   r.dev.Map(base, large, spare),
			"access to no mapping":     r.dev.SetAccess(base+large, large),
			"unmapping part of a page": r.dev.Unmap(base, small),
			"a peer that is not there": r.dev.AllowPeer(99),
		} {
			if err == nil {
				r.Errorf("%s succeeded", what)
			}
		}
		r.place(base+large, large, spare)
	})
}

func TestABlockSpansPagesOfBothKinds(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		base := r.reserve(3 * large)
		for i, where := range []engine.Location{engine.OnDevice, engine.OnHost, engine.OnDevice} {
			at := base + engine.Ptr(i)*large
			must(r, r.dev.Map(at, large, r.page(large, where)))
			r.Cleanup(func() { must(r, r.dev.Unmap(at, large)) })
		}
		must(r, r.dev.SetAccess(base, 3*large))
		const size = 3*large - 1024 - 3
		r.fill(0, base+512, size, 1)
		r.check(0, base+512, size, 1)
		r.wait(0)

		elsewhere := r.memory(3*large, engine.OnDevice)
		r.copyAndWait(elsewhere, base+512, size)
		r.check(0, elsewhere, size, 1)
		r.wait(0)
		r.settle()
	})
}

func TestAPageUnderTwoAddressesIsOnePage(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		base, page := r.reserve(2*small), r.page(small, engine.OnDevice)
		must(r, r.dev.Map(base, small, page))
		must(r, r.dev.SetAccess(base, small))
		r.fill(0, base, small, 2)
		r.place(base+small, small, page)
		r.wait(0)
		must(r, r.dev.Unmap(base, small))
		r.check(0, base+small, small, 2)
		r.wait(0)
		r.settle()
	})
}

func TestAnOldAddressMayGoBeforeTheNewOneHasAccess(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		old, page := r.reserve(3*small), r.page(small, engine.OnDevice)
		second, third := old+small, old+2*small
		must(r, r.dev.Map(old, small, page))
		must(r, r.dev.SetAccess(old, small))
		r.fill(0, old, small, 2)
		r.wait(0)
		must(r, r.dev.Map(second, small, page))
		must(r, r.dev.Unmap(old, small))
		must(r, r.dev.SetAccess(second, small))
		r.place(third, small, page)
		r.check(0, second, small, 2)
		r.check(0, third, small, 2)
		r.wait(0)
		must(r, r.dev.Unmap(second, small))
		r.settle()
	})
}

func TestThreadsMayMapAndUnmapOnePageAtOnce(t *testing.T) {
	r := bindingRig(t)
	const threads, rounds = 4, 2000
	base, page := r.reserve(threads*small), r.page(small, engine.OnDevice)
	var errs [threads]error
	var group sync.WaitGroup
	for i := range threads {
		group.Go(func() {
			at := base + engine.Ptr(i)*small
			for n := 0; n < rounds && errs[i] == nil; n++ {
				if errs[i] = r.dev.Map(at, small, page); errs[i] == nil {
					errs[i] = errors.Join(r.dev.SetAccess(at, small), r.dev.Unmap(at, small))
				}
			}
		})
	}
	group.Wait()
	must(t, errors.Join(errs[:]...))
}

func TestDataMovesToTheHostAndBackUnderOneAddress(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		at, aside := r.reserve(large), r.reserve(large)
		onDevice, onHost := r.page(large, engine.OnDevice), r.page(large, engine.OnHost)
		put := func(at engine.Ptr, page engine.Page) {
			must(r, r.dev.Map(at, large, page))
			must(r, r.dev.SetAccess(at, large))
		}
		put(at, onDevice)
		r.fill(0, at, large, 0)
		for seed, page := range []engine.Page{onHost, onDevice} {
			r.wait(0)
			put(aside, page)
			r.copyAndWait(aside, at, large)
			must(r, r.dev.Unmap(at, large))
			put(at, page)
			must(r, r.dev.Unmap(aside, large))
			r.check(0, at, large, uint64(seed))
			r.fill(0, at, large, uint64(seed)+1)
		}
		r.wait(0)
		r.settle()
		must(r, r.dev.Unmap(at, large))
	})
}

func TestProcessesListThisOne(t *testing.T) {
	onEachDevice(t, func(r *rig) {
		r.page(4*large, engine.OnDevice)
		processes := get(r.dev.Processes())(r)
		// In a container NVML may give the host's pids, so the size has to do.
		if len(processes) == 0 || processes[0].Bytes < 4*large {
			r.Errorf("with 64 MiB in use, the processes are %+v", processes)
		}
	})
}
