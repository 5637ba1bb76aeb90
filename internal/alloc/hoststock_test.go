package alloc_test

import (
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// keepingHost has 128 MiB of host pages ready, all large since there is no data yet.
func keepingHost(t *testing.T) *gatedRig {
	t.Helper()
	r := newGatedRig(t, gibCard, ticking(func(_ *wire.Pool, out *wire.Adjustment) { out.KeepHost, out.Release = 128*MiB, GiB }))
	r.must(r.Free(r.bytes(KiB), 0))
	r.clock.Advance(2 * time.Second)
	equal(t, "host pages", r.stats().HostHeld, 128*MiB)
	return r
}

func TestHostPagesAreNotRemadeForDataThatComesAndGoes(t *testing.T) {
	r := keepingHost(t)
	for step := range 30 {
		b := r.bytes([]uint64{6 * MiB, 10 * MiB}[step%2])
		before := r.gpu.Calls(simgpu.CreatePage)
		r.clock.Advance(2 * time.Second)
		equal(t, "the pages made by ticks", r.gpu.Calls(simgpu.CreatePage)-before, 0)
		r.must(r.Free(b, 0))
		r.clock.Advance(time.Second) // for a tick to release it
	}
}

func TestHostPagesFollowDataThatStays(t *testing.T) {
	r := keepingHost(t)
	for range 10 {
		r.bytes(6 * MiB)
	}
	r.clock.Advance(10 * time.Second)
	before := r.gpu.Calls(simgpu.CreatePage)
	r.must(r.Pause(background))
	equal(t, "the pages made by a pause", r.gpu.Calls(simgpu.CreatePage)-before, 0)
}

func TestShadowsReplaceHostPagesOfOtherSizesUnderACap(t *testing.T) {
	policy := ticking(func(_ *wire.Pool, out *wire.Adjustment) { out.Shadow = GiB })
	policy.reserve = planning(wire.Plan{Tick: time.Second, HostCeiling: 64 * MiB, Rules: []wire.Rule{{Client: "*", Tag: "host", Placement: wire.PlaceHost}}}).reserve
	r := newGatedRig(t, gibCard, policy)
	r.must(r.Free(r.alloc(alloc.Request{Size: 64 * MiB, Tag: "host"}), 0))
	for range 10 {
		r.bytes(6 * MiB)
	}
	r.clock.Advance(5 * time.Second)
	equal(t, "shadowed", r.stats().Shadowed, 60*MiB)
}
