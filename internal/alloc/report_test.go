package alloc_test

import (
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// listing is a driver whose cards show the given processes.
type listing struct {
	alloc.Device
	driver    alloc.Driver
	processes []alloc.Process
}

func (l listing) Open(ordinal int) (_ alloc.Device, err error) {
	l.Device, err = l.driver.Open(ordinal)
	return l, err
}

func (l listing) Processes() ([]alloc.Process, error) { return l.processes, nil }

func report(t *testing.T, processes ...alloc.Process) string {
	driver := simgpu.New(simgpu.Card{Total: 24 * GiB, Context: 512 * MiB})
	is(t, driver.GPU(0).SetOutside(10*GiB), nil)
	e, err := alloc.New(alloc.Options{Driver: listing{driver: driver, processes: processes}}, alloc.Wiring{Alternatives: alternatives})
	is(t, err, nil)
	defer e.Close()
	for _, r := range []alloc.Request{{Size: 9 * GiB, Client: "torch", Tag: "weights"}, {Size: 2 * GiB, Client: "cupy\x1b[2J"}} {
		_, err = e.Alloc(background, r)
		is(t, err, nil)
	}
	_, err = e.Alloc(background, alloc.Request{Size: 3 * GiB, Client: "torch"})
	is(t, err, alloc.ErrOutOfMemory)
	equal(t, "the last refusal", e.Stats()[0].LastRefusal, err.Error())
	return err.Error()
}

func TestTheReportSplitsTheCard(t *testing.T) {
	got := report(t, alloc.Process{PID: 1, Self: true, Bytes: 11*GiB + 512*MiB}, alloc.Process{PID: 42, Name: "notebook", Bytes: 10 * GiB})
	equal(t, "the report", got, `gpu 0: out of memory: cannot allocate 3.00 GiB (client "torch"): the card is full.
The card's 24.00 GiB:
   11.00 GiB  live (clients: torch 9.00 GiB, cupy�[2J 2.00 GiB; tags: weights 9.00 GiB)
         0 B  cached
   512.0 MiB  this process's context and other libraries
   10.00 GiB  pid 42 (notebook)
    2.50 GiB  free
The largest live block is 9.00 GiB (client "torch", tag "weights").
Still 512.0 MiB short under policy "fallback" (tried: use the cache, wait for queued work).
Getting 512.0 MiB back from pid 42 (notebook) would have served it.`)
}

func TestTheReportSaysWhatItCannotSee(t *testing.T) {
	inAContainer := []alloc.Process{{PID: 7001, Bytes: 11*GiB + 512*MiB}, {PID: 7002, Bytes: 10 * GiB}}
	for _, processes := range [][]alloc.Process{nil, inAContainer} {
		got := report(t, processes...)
		for _, want := range []string{"10.50 GiB  this process's context, other libraries and processes that cannot be seen", `The "spill" policy`} {
			if !strings.Contains(got, want) {
				t.Errorf("no %q in:\n%s", want, got)
			}
		}
	}
}

func TestTheAdvisedLimitServesTheRequest(t *testing.T) {
	for _, size := range []uint64{KiB, 700 * MiB, 30 * GiB} {
		r := newRig(t, simgpu.H100(), alloc.Options{Limit: alloc.Limit{Bytes: GiB + 1000}})
		r.bytes(GiB)
		advice := r.refused(alloc.Request{Size: size}).Advice
		limit, err := settings.ParseLimit(strings.TrimSuffix(strings.TrimPrefix(advice, "A limit of "), " would have served it."))
		r.must(err)
		r.must(r.SetLimit(0, limit))
		r.bytes(size)
	}
}

func TestTheReportNamesTheHostCap(t *testing.T) {
	policy := spilling()
	policy.reserve = planning(wire.Plan{HostCeiling: 256 * MiB}).reserve
	r := newRig(t, simgpu.Card{Total: GiB}, alloc.Options{Policy: policy})
	equal(t, "the advice", r.refused(alloc.Request{Size: 2 * GiB}).Advice, "A host cap (max_host) of 1024MiB would have served it.")
}

func TestNoRoomForAContextIsOutOfMemory(t *testing.T) {
	r := newRig(t, simgpu.Card{Total: GiB, Context: 512 * MiB}, alloc.Options{})
	r.must(r.gpu.SetOutside(GiB))
	if text := r.refused(alloc.Request{Size: MiB}).Error(); !strings.Contains(text, "no room even for a context") {
		t.Errorf("got %s", text)
	}
	r.must(r.gpu.SetOutside(0))
	r.bytes(MiB)
}
