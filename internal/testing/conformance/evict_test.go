package conformance

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

func TestKernelsReadABlockOnTheHostAndBackWhileAnotherThreadLaunches(t *testing.T) {
	size, rounds := uint64(2*large), 2
	if fakecuda.WantGPU() {
		size, rounds = units.GiB, 10
	}
	p := newPool(t, size+2*small, false)
	pinned := []*block{p.written(oddSize, true), p.written(oddSize, true)}
	for _, b := range pinned {
		must(t, p.pin(b))
	}
	victim := p.written(size, true)

	ctx, stop := context.WithCancel(t.Context())
	var launches atomic.Int64
	var launchErr error
	var launcher sync.WaitGroup
	launcher.Go(func() {
		for ctx.Err() == nil && launchErr == nil {
			launchErr = p.relaunch(pinned[launches.Add(1)%2])
		}
	})
	defer launcher.Wait()
	defer stop()

	for range rounds {
		intruder := get(p.request(engine.Request{Size: size, Stream: p.newStream()}))(t)
		p.write(intruder) // over the pages that were the victim's
		equal(t, "the victim's bytes on the host", p.onHost(victim), size)

		// With no room to be made, a pin leaves the block where it is.
		p.checkAndRewrite(victim, size)
		p.check(intruder.stream, intruder.Ptr, size, intruder.seed)
		must(t, p.free(intruder))
		p.checkAndRewrite(victim, 0)
	}
	stop()
	launcher.Wait()
	must(t, launchErr)
	p.readBack()
	equal(t, "the pinned bytes on the host", p.onHost(pinned[0])+p.onHost(pinned[1]), 0)
	equal(t, "the other thread launched in every round", launches.Load() >= int64(rounds), true)
	t.Logf("%s went out and back %d times beside %d launches", units.Size(size), rounds, launches.Load())
}

func (p *pool) checkAndRewrite(b *block, wantOnHost uint64) {
	p.t.Helper()
	must(p.t, p.pin(b))
	equal(p.t, "the pinned block's bytes on the host", p.onHost(b), wantOnHost)
	p.check(b.stream, b.Ptr, b.Size, b.seed)
	p.write(b)
	must(p.t, p.unpin(b))
}

// relaunch checks and rewrites a pinned block without a call of the engine, whose lock would hold it up.
func (p *pool) relaunch(b *block) error {
	err := p.verifier.Check(b.stream, b.Ptr, b.Size, b.seed)
	b.seed += 1 << 32
	return errors.Join(err, p.verifier.Fill(b.stream, b.Ptr, b.Size, b.seed), p.waitFor(b.stream))
}

// BenchmarkHostPages times the engine's calls that move 1 GiB to host pages that
// exist and back: an Alloc that evicts it, and a Pin. Each rate is also given as
// a share of a plain copy's, to and from pinned memory, made in the same iteration.
func BenchmarkHostPages(b *testing.B) {
	if !fakecuda.WantGPU() {
		b.Skip("this measures a real card: set GPUPOLICY_TEST_GPU=1")
	}
	const size = units.GiB
	p := newPool(b, size, false)
	victim := p.written(size, true)
	pinnedHost := get(p.context.AllocHost(size))(b)
	defer func() { must(b, p.context.FreeHost(pinnedHost)) }()

	var out, back, plainOut, plainBack time.Duration
	timed := func(total *time.Duration, err func() error) {
		start := time.Now()
		must(b, err())
		*total += time.Since(start)
	}
	plainCopy := func(to, from uint64) func() error {
		return func() error { return errors.Join(p.context.Copy(0, to, from, size), p.waitFor(0)) }
	}
	round := func() {
		var intruder *block
		timed(&out, func() (err error) { intruder, err = p.request(engine.Request{Size: size}); return err })
		equal(b, "bytes on the host", p.onHost(victim), size)
		timed(&plainOut, plainCopy(pinnedHost, uint64(intruder.Ptr)))
		timed(&plainBack, plainCopy(uint64(intruder.Ptr), pinnedHost))
		must(b, p.free(intruder))
		timed(&back, func() error { return p.pin(victim) })
		equal(b, "bytes on the host", p.onHost(victim), 0)
		must(b, p.unpin(victim))
	}

	round() // makes the host pages
	out, back, plainOut, plainBack = 0, 0, 0, 0
	made := p.watcher.hostPagesMade.Load()
	for b.Loop() {
		round()
	}
	equal(b, "host pages made", p.watcher.hostPagesMade.Load(), made)
	p.readBack()

	gigabytes := float64(b.N) * size / 1e9
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(gigabytes/out.Seconds(), "out-GB/s")
	b.ReportMetric(gigabytes/back.Seconds(), "back-GB/s")
	b.ReportMetric(plainOut.Seconds()/out.Seconds(), "out/plain")
	b.ReportMetric(plainBack.Seconds()/back.Seconds(), "back/plain")
	b.ReportMetric((plainOut+plainBack).Seconds()/(out+back).Seconds(), "both/plain")
}
