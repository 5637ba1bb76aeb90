package gpupolicy_test

import (
	"cmp"
	"slices"
	"testing"

	"github.com/gpupolicy/gpupolicy"
	"github.com/gpupolicy/gpupolicy/engine/sim"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

func openTwoCards(t *testing.T) *gpupolicy.Pool {
	t.Helper()
	return open(t, gpupolicy.Options{Driver: sim.New(sim.Card{}, sim.Card{})})
}

func request(t *testing.T, pool *gpupolicy.Pool, r gpupolicy.Request) gpupolicy.Block {
	t.Helper()
	block, err := pool.Alloc(t.Context(), r)
	succeeds(t, err)
	return block
}

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFindKnowsEveryByteOfABlockAndNoOther(t *testing.T) {
	for _, size := range []uint64{1000, 40*units.MiB + 1} {
		pool := openTwoCards(t)
		block := request(t, pool, gpupolicy.Request{Size: size, Device: 1, Client: "torch", Tag: "weights", Graph: 7})
		want := gpupolicy.BlockInfo{Block: block, Client: "torch", Tag: "weights", Graph: 7}
		end := block.Ptr + gpupolicy.Ptr(size)
		for _, device := range []int{1, gpupolicy.AllDevices} {
			for at, inside := range map[gpupolicy.Ptr]bool{0: false, block.Ptr - 1: false, block.Ptr: true, end - 1: true, end: false} {
				if info, found := pool.Find(device, at); found != inside || found && info != want {
					t.Errorf("Find(%d, %#x) with %+v live: %+v, %v", device, at, block, info, found)
				}
			}
		}
		for _, device := range []int{0, 2, -2, 1 << 20} {
			if info, found := pool.Find(device, block.Ptr); found {
				t.Errorf("device %d has %+v", device, info)
			}
		}
	}
}

func TestAFoundBlockCanBeFreedAndIsThenGone(t *testing.T) {
	pool := openTwoCards(t)
	block := alloc(t, pool, 4096)
	info, _ := pool.Find(gpupolicy.AllDevices, block.Ptr+100)
	succeeds(t, pool.Free(info.Block, 0))
	if info, found := pool.Find(0, block.Ptr); found {
		t.Errorf("found %+v", info)
	}
}

func TestBlocksListsWhatIsLiveByAddress(t *testing.T) {
	pool := openTwoCards(t)
	var live []gpupolicy.BlockInfo
	for i, size := range []uint64{64 * units.MiB, 512, 3 * units.MiB, 100, 32 * units.MiB, units.MiB, 5000, 20 * units.MiB} {
		block := request(t, pool, gpupolicy.Request{Size: size, Device: (i + 1) % 2, Tag: units.Size(size)})
		live = append(live, gpupolicy.BlockInfo{Block: block, Tag: units.Size(size)})
	}
	succeeds(t, pool.Free(live[0].Block, 0))
	live = live[1:]
	slices.SortFunc(live, func(a, b gpupolicy.BlockInfo) int { return cmp.Compare(a.Ptr, b.Ptr) })
	for _, device := range []int{gpupolicy.AllDevices, 0, 1, 2} {
		want := slices.DeleteFunc(slices.Clone(live), func(b gpupolicy.BlockInfo) bool {
			return device != gpupolicy.AllDevices && b.Device != device
		})
		if got := pool.Blocks(device); !slices.Equal(got, want) {
			t.Errorf("Blocks(%d):\n got %+v\nwant %+v", device, got, want)
		}
	}
}

func TestABlocksInfoSaysHowMuchOfItIsOnTheHost(t *testing.T) {
	pool := openTwoCards(t)
	block := alloc(t, pool, 5*units.MiB)
	expect := func(when string, want uint64) {
		t.Helper()
		if found, _ := pool.Find(0, block.Ptr); found.Host != want || pool.Blocks(0)[0] != found {
			t.Errorf("%s: found %+v and listed %+v, want %d bytes on the host", when, found, pool.Blocks(0), want)
		}
	}
	succeeds(t, pool.Pause(t.Context()))
	expect("paused", block.Size)
	succeeds(t, pool.Resume(t.Context()))
	expect("resumed", 0)
}

func TestLookingCreatesNoContextAndOutlastsClose(t *testing.T) {
	pool := openTwoCards(t)
	expectNothing := func(when string, at gpupolicy.Ptr) {
		t.Helper()
		pool.ResetPeaks(0)
		if _, found := pool.Find(0, at); found || len(pool.Blocks(0))+len(pool.Stats()) > 0 {
			t.Errorf("%s: found is %v, with blocks %+v and stats %+v", when, found, pool.Blocks(0), pool.Stats())
		}
	}
	expectNothing("before the first block", 1<<40)
	block := alloc(t, pool, 1)
	succeeds(t, pool.Close())
	expectNothing("after Close", block.Ptr)
}

func TestResetPeaksRestartsThoseOfTotalsAlone(t *testing.T) {
	const kept, burst = 32 * units.MiB, 256 * units.MiB
	pool := openTwoCards(t)
	for device := range 2 {
		request(t, pool, gpupolicy.Request{Size: kept, Device: device})
		succeeds(t, pool.Free(request(t, pool, gpupolicy.Request{Size: burst, Device: device}), 0))
	}
	succeeds(t, pool.Trim(t.Context(), gpupolicy.AllDevices))
	expect := func(when string, peaks ...uint64) {
		t.Helper()
		for device, want := range peaks {
			if got := pool.Totals(device); got.PeakLive != want || got.PeakHeld != want {
				t.Errorf("%s: device %d has %+v, want peaks of %d", when, device, got, want)
			}
			if got := pool.Stats()[device]; got.PeakLive != kept+burst || got.PeakHeld != kept+burst {
				t.Errorf("%s: the peaks of Stats changed: %+v", when, got)
			}
		}
	}
	pool.ResetPeaks(1)
	expect("after a reset of device 1", kept+burst, kept)
	succeeds(t, pool.Free(request(t, pool, gpupolicy.Request{Size: kept, Device: 1}), 0))
	succeeds(t, pool.Trim(t.Context(), 1))
	expect("after a smaller burst", kept+burst, 2*kept)
	pool.ResetPeaks(gpupolicy.AllDevices)
	expect("after a reset of all", kept, kept)
}
