package alloc_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

func growing(growth wire.Growth) *script {
	return &script{grow: func(_ *wire.Pool, _ *wire.Request, out *wire.Growth) error {
		*out = growth
		return nil
	}}
}

func TestNewPagesAreCutToTheBlock(t *testing.T) {
	for pageSize, want := range map[uint64]string{0: "[16 16 6 2]", 13 * MiB: "[12 12 12 2 2]", GiB: "[16 16 6 2]"} {
		r := newRig(t, gibCard, alloc.Options{Policy: growing(wire.Growth{PageSize: pageSize})})
		equal(t, "the pages", r.pagesFrom(r.bytes(39*MiB).Ptr), want)
	}
}

// pagesFrom lists in MiB all that the pool holds, which must lie in a row.
func (r *rig) pagesFrom(first alloc.Ptr) string {
	var sizes []uint64
	for _, piece := range r.gpu.Backing(first, r.stats().Held) {
		sizes = append(sizes, piece.Size/MiB)
	}
	return fmt.Sprint(sizes)
}

func TestBlocksMayShareWholePages(t *testing.T) {
	r := newRig(t, gibCard, alloc.Options{Policy: growing(wire.Growth{WholePages: true})})
	first := r.bytes(39 * MiB)
	equal(t, "the first block's pages", r.pagesFrom(first.Ptr), "[16 16 16]")
	r.bytes(21 * MiB)
	equal(t, "both blocks' pages", r.pagesFrom(first.Ptr), "[16 16 16 16]")
	r.bytes(MiB)
	equal(t, "held with a small block too", r.stats().Held, 66*MiB)
}

func TestWholePagesGiveWay(t *testing.T) {
	for name, c := range map[string]struct {
		pageSize, limit uint64
		fault           func(simgpu.Call) error
		want            string
	}{
		"to a smaller page size": {pageSize: 12 * MiB, want: "[12 12 12 2 2]"},
		"to a limit":             {limit: 46 * MiB, want: "[16 16 6 2]"},
		"to a driver that has less than it says": {want: "[16 16 6 2]", fault: func() func(simgpu.Call) error {
			third := simgpu.FailNth(3, simgpu.CreatePage)
			return func(call simgpu.Call) error {
				if third(call) != nil {
					return alloc.ErrDriverFull
				}
				return nil
			}
		}()},
	} {
		t.Run(name, func(t *testing.T) {
			policy := always(wire.Recovery{Action: wire.Fail})
			policy.grow = growing(wire.Growth{WholePages: true, PageSize: c.pageSize}).grow
			r := newRig(t, gibCard, alloc.Options{Policy: policy, Limit: alloc.Limit{Bytes: c.limit}})
			r.gpu.Inject(c.fault)
			equal(t, "the pages", r.pagesFrom(r.bytes(39*MiB).Ptr), c.want)
		})
	}
}

func TestAWholePageStopsShortOfTheNextBlock(t *testing.T) {
	r := newRig(t, gibCard, alloc.Options{})
	first, second := r.bytes(40*MiB), r.bytes(40*MiB)
	r.must(r.Free(first, 0))
	r.must(r.Trim(background, 0))
	r.must(r.Swap(background, growing(wire.Growth{WholePages: true})))
	equal(t, "the address", r.bytes(39*MiB).Ptr, second.Ptr-40*MiB)
	equal(t, "the pages", r.pagesFrom(first.Ptr), "[16 16 6 2 16 16 8]")
}

func TestAPlanSaysWhichBlocksKeepTogether(t *testing.T) {
	r := newRig(t, gibCard, alloc.Options{})
	adjoin := func() bool {
		first, second := r.bytes(2*MiB), r.bytes(20*MiB)
		return second.Ptr == first.Ptr+2*MiB
	}
	equal(t, "with the usual homes", adjoin(), false)
	r.must(r.Swap(background, planning(wire.Plan{Homes: MiB})))
	equal(t, "with one home above 1 MiB", adjoin(), true)
	r.must(r.Swap(background, planning(wire.Plan{})))
	equal(t, "with the usual homes again", adjoin(), false)
}

func TestARefusedRequestMayLieInAnyHome(t *testing.T) {
	r := newRig(t, gibCard, alloc.Options{Limit: alloc.Limit{Bytes: 20 * MiB}})
	large := r.bytes(19 * MiB)
	equal(t, "the address", r.bytes(KiB).Ptr, large.Ptr+19*MiB)
}

func TestATradeOfPagesNeedsNoRoomInsideTheMargin(t *testing.T) {
	policy := spilling()
	policy.reserve = planning(wire.Plan{Margin: 256 * MiB}).reserve
	r := newRig(t, gibCard, alloc.Options{Policy: policy})
	cache := r.bytes(64 * MiB)
	r.must(r.gpu.SetOutside(GiB - r.gpu.Context() - 128*MiB))
	r.must(r.Free(cache, 0))
	equal(t, "the part on the host", r.onHost(r.bytes(6*MiB)), 0)
	equal(t, "held", r.stats().Held, 54*MiB)
}

func TestAWaitToTradeEndsAndIsNotRepeatedInVain(t *testing.T) {
	for work, want := range map[time.Duration]struct {
		waited time.Duration
		held   uint64
	}{10 * time.Millisecond: {10 * time.Millisecond, 8 * MiB}, time.Hour: {time.Second, 40 * MiB}} {
		r := newRig(t, gibCard, alloc.Options{Policy: growing(wire.Growth{Move: GiB, Wait: time.Minute})})
		busy := r.bytes(32 * MiB)
		r.gpu.Work(0, busy.Ptr, busy.Size, work)
		r.must(r.Free(busy, 0))
		for range 2 {
			r.bytes(4 * MiB)
		}
		equal(t, "the wait", r.clock.Elapsed(), want.waited)
		equal(t, "held", r.stats().Held, want.held)
	}
}

// The simulator fails the test if a stream gets memory that another's work may still touch.
func TestHundredsOfBusyStreamsShareMemorySafely(t *testing.T) {
	const streams = 300
	r := newRig(t, simgpu.H100(), alloc.Options{Policy: packing()})
	for stream := alloc.Stream(1); stream < streams; stream += 2 {
		r.must(r.KeepStream(0, stream))
	}
	random := rand.New(rand.NewPCG(1, 2))
	var blocks [400]alloc.Block
	var on [len(blocks)]alloc.Stream
	for step := range 6000 {
		i := random.IntN(len(blocks))
		if b := blocks[i]; b.Ptr != 0 {
			r.gpu.Work(on[i], b.Ptr, b.Size, time.Duration(random.IntN(20))*time.Millisecond)
			r.must(r.Free(b, on[i]))
		}
		on[i] = alloc.Stream(random.IntN(streams))
		blocks[i] = r.alloc(alloc.Request{Size: 1 + random.Uint64N(KiB<<random.IntN(16)), Stream: on[i]})
		if step%500 == 0 {
			r.clock.Advance(10 * time.Millisecond)
			r.must(r.Audit())
		}
	}
	if stats := r.stats(); stats.PeakHeld > stats.PeakLive*3/2 {
		t.Errorf("it held %d for %d live", stats.PeakHeld, stats.PeakLive)
	}
}
