package simgpu_test

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

// A pattern prepares a card for some number of streams, events, reservations or mappings.
// Its operation then takes each of them in turn, from 1.
type pattern func(b *bench, size int) (operation func(turn int))

type namedPattern struct {
	name    string
	prepare pattern
}

// tangle does not scale as the rest do: each wait brings news of many streams, so the clocks share little.
var tangle = namedPattern{"64 chains in random order", func(b *bench, size int) func(int) { return handingOver(b, size, 64) }}

var patterns = []namedPattern{
	{"a chain of waits", func(b *bench, size int) func(int) {
		return func(turn int) { b.handOver(b.at, turn, (turn+size-2)%size+1) }
	}},
	{"a chain in random order", func(b *bench, size int) func(int) { return handingOver(b, size, 1) }},
	{"eight chains in random order", func(b *bench, size int) func(int) { return handingOver(b, size, 8) }},
	{"a hub and its workers", func(b *bench, _ int) func(int) {
		return func(turn int) {
			b.handOver(b.at, turn, 0)
			b.handOver(b.at, 0, turn)
		}
	}},
	{"streams that share a page", func(b *bench, _ int) func(int) {
		return func(turn int) {
			at := b.at + gpu.Ptr(turn*256)
			b.Claim(gpu.Stream(turn), at, 256)
			b.Work(gpu.Stream(turn), at, 256, 0)
		}
	}},
	{"streams that share bytes", func(b *bench, _ int) func(int) {
		return func(turn int) { b.Work(gpu.Stream(turn), b.at, 512, 0) }
	}},
	{"events", func(b *bench, size int) func(int) {
		events := make([]gpu.Event, size+1)
		return func(turn int) {
			if events[turn] != 0 {
				b.poll(events[turn])
				b.dev.ReleaseEvent(events[turn])
			}
			b.Follow(gpu.Stream(turn), gpu.Stream(turn-1))
			events[turn] = b.record(gpu.Stream(turn))
		}
	}},
	{"waits for all streams", func(b *bench, _ int) func(int) {
		return func(turn int) {
			b.Work(gpu.Stream(turn), b.at, 512, 0)
			b.markWork().Close()
			b.must(b.dev.Synchronize())
		}
	}},
	{"reservations", func(b *bench, size int) func(int) {
		bases := make([]gpu.Ptr, size+1)
		return func(turn int) {
			if bases[turn] != 0 {
				b.must(b.dev.Unmap(bases[turn], pageSize))
				b.must(b.dev.FreeAddresses(bases[turn], pageSize))
			}
			bases[turn] = b.reserve(pageSize)
			b.must(b.dev.Map(bases[turn], pageSize, b.page))
		}
	}},
	{"mappings under a program", func(b *bench, size int) func(int) {
		base, program, blocks := b.reserve(uint64(size+1)*pageSize), b.Program(), make([]*simgpu.Block, size+1)
		program.Add(b.reserve(uint64(size)*pageSize), uint64(size)*pageSize) // paused, so it has no pages
		return func(turn int) {
			at := base + gpu.Ptr(turn)*pageSize
			if blocks[turn] != nil {
				program.Drop(blocks[turn])
				b.must(b.dev.Unmap(at, pageSize))
			}
			b.must(b.dev.Map(at, pageSize, b.page))
			b.must(b.dev.SetAccess(at, pageSize))
			blocks[turn] = program.Add(at, pageSize)
			program.Run(ms, ms, blocks[turn])
			b.clock.Advance(ms)
		}
	}},
}

// handOver gives a block to another stream. The CPU sees no work end, so nothing can be forgotten.
func (b *bench) handOver(at gpu.Ptr, to, from int) {
	b.Follow(gpu.Stream(to), gpu.Stream(from))
	b.Claim(gpu.Stream(to), at, 512)
	b.Work(gpu.Stream(to), at, 512, 0)
}

func handingOver(b *bench, streams, blocks int) func(int) {
	random, owners := rand.New(rand.NewPCG(1, 2)), make([]int, blocks)
	return func(int) {
		block, to := random.IntN(blocks), random.IntN(streams)
		b.handOver(b.at+gpu.Ptr(block*512), to, owners[block])
		owners[block] = to
	}
}

func (b *bench) reserve(size uint64) gpu.Ptr {
	base, err := b.dev.ReserveAddresses(size)
	b.must(err)
	return base
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// warm runs a pattern until it is steady, and returns its next operation and the memory that it keeps.
func (prepare pattern) warm(t testing.TB, size int) (next func(), bytes float64) {
	before, b, turn := liveHeap(), newBench(t), 0
	operation := prepare(b, size)
	next = func() {
		turn = turn%size + 1
		operation(turn)
	}
	for range 4 * size {
		next()
	}
	t.Cleanup(func() { b.must(b.Err()) })
	return next, liveHeap() - before
}

func TestMemoryGrowsAboutLinearly(t *testing.T) {
	for _, p := range patterns {
		t.Run(p.name, func(t *testing.T) {
			// Plain vector clocks would keep 40,000 bytes for each stream.
			if _, bytes := p.prepare.warm(t, 5000); bytes/5000 > 8000 {
				t.Errorf("5,000 keep %.0f bytes each", bytes/5000)
			}
		})
	}
}

// The two sizes take turns, so that a busy machine slows both alike.
func BenchmarkAtTenTimesTheSize(b *testing.B) {
	const size, burst = 500, 100
	for _, p := range append(patterns, tangle) {
		b.Run(p.name, func(b *testing.B) {
			small, smallBytes := p.prepare.warm(b, size)
			large, largeBytes := p.prepare.warm(b, 10*size)
			var spent [2]time.Duration
			for b.Loop() {
				for i, next := range [...]func(){small, large} {
					start := time.Now()
					for range burst {
						next()
					}
					spent[i] += time.Since(start)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(spent[1])/float64(burst*b.N), "ns/large")
			b.ReportMetric(float64(spent[1])/float64(spent[0]), "time-ratio")
			b.ReportMetric(largeBytes/(10*size), "kept-B/each")
			b.ReportMetric(largeBytes/smallBytes, "memory-ratio")
		})
	}
}
