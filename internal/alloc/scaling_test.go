package alloc_test

import (
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// atTenTimes times an operation in a pool of some size and in one ten times as large. They take turns,
// so that a busy machine slows both alike.
func atTenTimes(b *testing.B, size int, prepare func(b *testing.B, size int) (operation func())) {
	operations := [...]func(){prepare(b, size), prepare(b, 10*size)}
	var spent [2]time.Duration
	for _, operation := range operations {
		operation() // the first two may walk the pool
		operation()
	}
	for b.Loop() {
		for i, operation := range operations {
			start := time.Now()
			operation()
			spent[i] += time.Since(start)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(spent[0])/float64(b.N), "ns/small")
	b.ReportMetric(float64(spent[1])/float64(b.N), "ns/large")
	b.ReportMetric(float64(spent[1])/float64(spent[0]), "ratio")
}

// evicting adds a block that evicts the oldest, and frees that.
func evicting(shortlist wire.Shortlist) func(*testing.B, int) func() {
	return func(b *testing.B, size int) func() {
		c := newCache(b, size, shortlist, leastRecentlyUsed, onePage)
		return func() {
			c.add(2 * MiB)
			c.must(c.Free(c.blocks[0], 0))
			c.blocks = c.blocks[1:]
		}
	}
}

// evictingOrdinaryBlocks is evicting in exclusive mode, where blocks need not be marked.
func evictingOrdinaryBlocks(b *testing.B, size int) func() {
	policy := spilling()
	policy.reserve = planning(wire.Plan{Shortlist: wire.ShortlistByUse}).reserve
	r := newRig(b, simgpu.Card{Total: 512 * GiB}, alloc.Options{Policy: policy, Exclusive: true, Limit: alloc.Limit{Bytes: uint64(size) * 16 * MiB}})
	var blocks []alloc.Block
	add := func() {
		block, err := r.Alloc(background, alloc.Request{Size: 16 * MiB})
		r.must(err)
		blocks = append(blocks, block)
	}
	for range size {
		add()
	}
	return func() {
		add()
		r.must(r.Free(blocks[0], 0))
		blocks = blocks[1:]
	}
}

// withManyTags changes one tag's size before each question.
func withManyTags(ask func(*rig)) func(*testing.B, int) func() {
	return func(b *testing.B, size int) func() {
		r, _ := newTagged(b, size, alloc.Options{}, alloc.Wiring{TextReports: true})
		var block alloc.Block
		return func() {
			r.must(r.Free(block, 0))
			block = r.alloc(alloc.Request{Size: block.Size%1024 + 1, Tag: "0"})
			ask(r)
		}
	}
}

func findingInnerAddresses(b *testing.B, size int) func() {
	r := newRig(b, simgpu.H100(), alloc.Options{})
	blocks, next := make([]alloc.Block, size), 0
	for i := range blocks {
		blocks[i], _ = r.Alloc(background, alloc.Request{Size: KiB})
	}
	return func() {
		next = (next + 7919) % size
		_, found := r.Find(0, blocks[next].Ptr+100)
		equal(b, "found", found, true)
	}
}

func servingStreamsInTurn(b *testing.B, size int) func() {
	r := newRig(b, simgpu.H100(), alloc.Options{})
	next := 0
	serve := func() {
		next = next%size + 1
		r.must(r.Free(r.alloc(alloc.Request{Size: 4 * KiB, Stream: alloc.Stream(next)}), alloc.Stream(next)))
	}
	for stream := range alloc.Stream(size) {
		r.must(r.KeepStream(0, stream+1))
		serve()
	}
	return serve
}

func capturingBesideGraphs(b *testing.B, size int) func() {
	r := newRig(b, simgpu.H100(), alloc.Options{Policy: packing()})
	var last alloc.Graph
	capture := func() alloc.Block {
		last++
		r.must(r.BeginCapture(0))
		defer func() { r.must(r.EndCapture(0)) }()
		return r.alloc(alloc.Request{Size: 4 * KiB, Graph: last})
	}
	for range size {
		capture()
	}
	return func() {
		r.must(r.Free(capture(), 0))
		r.must(r.ReleaseGraph(0, last))
	}
}

func BenchmarkAtTenTimesTheSize(b *testing.B) {
	b.Run("inner address", func(b *testing.B) { atTenTimes(b, 10_000, findingInnerAddresses) })
	b.Run("streams", func(b *testing.B) { atTenTimes(b, 500, servingStreamsInTurn) })
	b.Run("graphs", func(b *testing.B) { atTenTimes(b, 800, capturingBesideGraphs) })
	b.Run("eviction", func(b *testing.B) { atTenTimes(b, 2000, evicting(wire.ShortlistByUse)) })
	b.Run("eviction of ordinary blocks", func(b *testing.B) { atTenTimes(b, 2000, evictingOrdinaryBlocks) })
	b.Run("eviction with no shortlist", func(b *testing.B) { atTenTimes(b, 2000, evicting(wire.ShortlistAll)) })
	b.Run("status", func(b *testing.B) { atTenTimes(b, 10_000, withManyTags(func(r *rig) { r.Summaries(256) })) })
	b.Run("refusal", func(b *testing.B) {
		atTenTimes(b, 10_000, withManyTags(func(r *rig) { _ = r.refused(alloc.Request{Size: 9 * GiB}) }))
	})
}
