package alloc_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

const tenantContext = 512 * MiB

// A tenant has a process limit of 4 GiB on a card of 16, and libraries that take memory behind the pool's back.
type tenant struct {
	*rig
	driver               alloc.Driver
	hidden               bool
	libraries, neighbour uint64
	questions            int
}

type meteredDevice struct {
	alloc.Device
	*tenant
}

type tenantDriver struct{ *tenant }

func (d tenantDriver) Open(ordinal int) (alloc.Device, error) {
	device, err := d.driver.Open(ordinal)
	return meteredDevice{device, d.tenant}, err
}

func (d meteredDevice) Close() error { return d.Device.Close() }

func (d meteredDevice) ProcessMemory() (uint64, bool) {
	d.questions++
	return d.whole(), !d.hidden
}

func (d meteredDevice) ContextMemory() (uint64, bool) { return tenantContext, true }

func newTenant(t *testing.T, options alloc.Options) *tenant {
	n := &tenant{}
	n.rig = newRigOver(t, simgpu.Card{Total: 16 * GiB, Context: tenantContext}, options, func(inner alloc.Driver) alloc.Driver {
		n.driver = inner
		return tenantDriver{n}
	})
	n.must(n.SetProcessLimit(alloc.AllDevices, alloc.Limit{Share: 0.25}, 0))
	return n
}

func (n *tenant) whole() uint64 { return tenantContext + n.libraries + n.gpu.InUse().DeviceBytes }

func (n *tenant) others(libraries, neighbour uint64) {
	n.libraries, n.neighbour = libraries, neighbour
	n.must(n.gpu.SetOutside(libraries + neighbour))
}

func (n *tenant) pass(d time.Duration) { n.clock.AdvanceTo(n.clock.Elapsed() + d) }

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestAFullPoolLeavesRoomForKernelsThatAreLoadedLater(t *testing.T) {
	n := newTenant(t, alloc.Options{})
	n.bytes(3*GiB + 256*MiB)
	refusal := n.refused(alloc.Request{Size: 16 * MiB})
	equal(t, "who refused", refusal.RefusedBy, "process")
	equal(t, "the context", refusal.Context, tenantContext)
	contains(t, refusal.Error(), "process limit of 4.00 GiB", "take 512.0 MiB, and 256.0 MiB is kept", "A process limit of 4112MiB would")

	n.others(192*MiB, 0)
	n.pass(100 * time.Millisecond)
	stats := n.stats()
	equal(t, "the process", stats.Process, n.whole())
	equal(t, "the pool's part, while the room takes the growth", stats.Limit, stats.Held)

	n.must(n.SetProcessLimit(0, alloc.Limit{Bytes: 4112 * MiB}, 0))
	n.bytes(16 * MiB)
}

func TestCacheIsShedWhenTheRestOfTheProcessGrows(t *testing.T) {
	var seen uint64
	policy := &script{reserve: func(p *wire.Pool, out *wire.Plan) error {
		seen, out.Floor = p.Limit, p.Total
		return nil
	}}
	n := newTenant(t, alloc.Options{Policy: policy})
	n.bytes(GiB)
	equal(t, "the process", n.whole(), 4*GiB-256*MiB)
	n.others(GiB, 8*GiB)
	n.pass(100 * time.Millisecond)
	equal(t, "the process after its libraries grew", n.whole(), 4*GiB-64*MiB)
	equal(t, "the limit that the policy planned with", seen, n.stats().Held)
	n.others(0, 8*GiB)
	n.pass(100 * time.Millisecond)
	equal(t, "the process after they shrank", n.whole(), 4*GiB-256*MiB)
}

func TestNVMLIsAskedOnlyWhenTheCardHasChanged(t *testing.T) {
	n := newTenant(t, alloc.Options{})
	for range 100 {
		n.bytes(16 * MiB)
	}
	equal(t, "questions", n.questions, 1)
	n.must(n.Free(n.bytes(MiB), 0))
	n.others(GiB, 0)
	calls := n.gpu.Calls()
	n.must(n.Free(n.bytes(MiB), 0))
	equal(t, "driver calls for a cached pair", n.gpu.Calls(), calls)
	equal(t, "who refuses, before any timer has run", n.refused(alloc.Request{Size: GiB}).RefusedBy, "process")
	equal(t, "questions after a change", n.questions, 2)
}

func TestAChargeCountsOnceTowardsAProcessLimit(t *testing.T) {
	n := newTenant(t, alloc.Options{})
	n.must(n.Charge(background, 0, GiB))
	n.pass(2 * time.Second)
	equal(t, "the process before the driver has given it", n.stats().Process, tenantContext+GiB)
	n.others(GiB, 0)
	n.pass(2 * time.Second)
	equal(t, "the process afterwards", n.stats().Process, tenantContext+GiB)
	n.bytes(2*GiB + 256*MiB)
	is(t, n.Charge(background, 0, 16*MiB), alloc.ErrOutOfMemory)
}

func TestAHiddenProcessIsEstimatedAndPaysLittleForANeighbour(t *testing.T) {
	n := newTenant(t, alloc.Options{})
	n.hidden = true
	n.others(0, 2*GiB)
	n.bytes(GiB)
	equal(t, "the estimate", n.stats().Process, n.whole())
	n.others(300*MiB, 2*GiB)
	n.pass(5 * time.Second)
	equal(t, "the estimate after its own growth", n.stats().Process, n.whole())
	n.others(300*MiB, 4*GiB)
	n.pass(5 * time.Second)
	equal(t, "the estimate after a neighbour grew while it was idle", n.stats().Process, n.whole())
	n.bytes(GiB)
	n.others(300*MiB, 8*GiB)
	n.pass(5 * time.Second)
	equal(t, "the estimate after one grew while it worked", n.stats().Process, 2*GiB+tenantContext+512*MiB)
	n.others(300*MiB, 0)
	refusal := n.refused(alloc.Request{Size: 2 * GiB})
	equal(t, "the estimate once it is alone", refusal.Stats.Process, n.whole())
	equal(t, "whether it is marked as one", refusal.Stats.ProcessEstimated, true)
	contains(t, refusal.Error(), "take 812.0 MiB (an estimate")
}

func TestAProcessLimitBelowTheContextRefusesEverything(t *testing.T) {
	n := newTenant(t, alloc.Options{Limit: alloc.Limit{Bytes: 2 * MiB}})
	n.must(n.SetProcessLimit(0, alloc.Limit{Bytes: 256 * MiB}, 0))
	equal(t, "who refused", n.refused(alloc.Request{Size: 512}).RefusedBy, "process")
	contains(t, n.refused(alloc.Request{Size: 32 * MiB}).Advice, "A limit of", " and a process limit of")
	n.must(n.SetProcessLimit(0, alloc.Limit{}, 0))
	n.bytes(512)
	equal(t, "the figure with no limit", n.stats().Process, 0)
}
