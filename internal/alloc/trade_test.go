package alloc_test

import (
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A tight driver calls more of the card free than it gives out, and may have a host that others have filled.
type tight struct {
	alloc.Driver
	hostFull bool
}

type tightDevice struct {
	alloc.Device
	driver *tight
}

func (t *tight) wrap(driver alloc.Driver) alloc.Driver {
	t.Driver = driver
	return t
}

func (t *tight) Open(ordinal int) (alloc.Device, error) {
	device, err := t.Driver.Open(ordinal)
	return tightDevice{device, t}, err
}

func (d tightDevice) FreeMemory() (uint64, error) {
	free, err := d.Device.FreeMemory()
	return free + 7*MiB, err
}

func (d tightDevice) HostMemory() (total, available uint64, err error) {
	if total, available, err = d.Device.HostMemory(); d.driver.hostFull {
		available = 0
	}
	return total, available, err
}

func TestCacheIsTradedWhereTheDriverGivesLessThanItCallsFree(t *testing.T) {
	once := &script{retry: func(_ *wire.Pool, s *wire.Shortage, out *wire.Recovery) error {
		if !s.TriedCache {
			out.Action = wire.UseCache
		} else if !s.TriedWait && s.Draining > 0 {
			out.Action = wire.WaitForWork
		}
		return nil
	}}
	for _, size := range []uint64{4 * MiB, 20 * MiB} {
		for _, work := range []time.Duration{0, time.Second} {
			r := newRigOver(t, gibCard, alloc.Options{Policy: once}, new(tight).wrap)
			cache := r.bytes(64 * MiB)
			r.must(r.gpu.SetOutside(r.gpu.Free()))
			r.gpu.Work(0, cache.Ptr, cache.Size, work)
			r.must(r.Free(cache, 0))
			r.alloc(alloc.Request{Size: size, Evictable: true})
		}
	}
}

func allOnHost(most uint64) *script {
	return planning(wire.Plan{HostCeiling: most, Rules: []wire.Rule{{Client: "*", Tag: "*", Placement: wire.PlaceHost}}})
}

func TestHostCacheIsTradedAboveALoweredCap(t *testing.T) {
	r := newRig(t, gibCard, alloc.Options{Policy: allOnHost(GiB)})
	r.must(r.Free(r.bytes(128*MiB), 0))
	r.must(r.Swap(background, allOnHost(64*MiB)))
	equal(t, "the part on the host", r.onHost(r.bytes(4*MiB)), 4*MiB)
}

func TestHostCacheIsTradedOnAFullHost(t *testing.T) {
	driver := new(tight)
	r := newRigOver(t, gibCard, alloc.Options{Policy: allOnHost(GiB)}, driver.wrap)
	r.must(r.Free(r.bytes(128*MiB), 0))
	driver.hostFull = true
	equal(t, "the part on the host", r.onHost(r.bytes(4*MiB)), 4*MiB)

	r.must(r.Swap(background, packing()))
	b := r.bytes(22 * MiB)
	r.bytes(4 * MiB)
	r.must(r.Pause(background))
	equal(t, "the part that a pause has moved", r.onHost(b), b.Size)
}

func TestAFloorServesSmallerBlocksWithoutAWaitForQueuedWork(t *testing.T) {
	policy := packing()
	policy.reserve = planning(wire.Plan{Floor: 768 * MiB, Ceiling: 768 * MiB}).reserve
	r := newRig(t, gibCard, alloc.Options{Policy: policy})
	for range 4 {
		busy := r.bytes(64 * MiB)
		r.gpu.Work(0, busy.Ptr, busy.Size, time.Minute)
		r.must(r.Free(busy, 0))
		r.bytes(6 * MiB)
		r.bytes(MiB)
	}
	equal(t, "the wait", r.clock.Elapsed(), 0)
	equal(t, "held", r.stats().Held, 768*MiB)
}
