package alloc_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A crowd is a pool with many live blocks of 512 B to 8 MiB, and a cache that serves every request.
type crowd struct {
	*rig
	random *rand.Rand
	sizes  [4096]uint64
	blocks []alloc.Block
}

func newCrowd(b *testing.B, live int) *crowd {
	policy := planning(wire.Plan{Floor: uint64(live) * 2 * MiB})
	policy.grow = func(_ *wire.Pool, _ *wire.Request, out *wire.Growth) error {
		out.Create = uint64(live) * 200 * KiB
		return nil
	}
	c := &crowd{rig: newRig(b, simgpu.Card{Total: 512 * GiB}, alloc.Options{Policy: policy})}
	c.random, c.blocks = rand.New(rand.NewPCG(1, 2)), make([]alloc.Block, live)
	for i := range c.sizes {
		c.sizes[i] = uint64(512 * math.Pow(2, 14*c.random.Float64()))
	}
	for n := range 10 * live {
		c.replace(c.random.IntN(live), n)
		c.replace(n%live, n+1)
	}
	return c
}

func (c *crowd) replace(i, n int) {
	err := c.Free(c.blocks[i], 0)
	if err == nil {
		c.blocks[i], err = c.Alloc(background, alloc.Request{Size: c.sizes[n%len(c.sizes)], Client: "torch"})
	}
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

// BenchmarkCachedPair frees a block and allocates one of another size. The
// block is one of the 64 youngest, as in a program's steps, or any of all. Then
// most of the cost with many blocks is the CPU's cache missing each record.
func BenchmarkCachedPair(b *testing.B) {
	for _, among := range []string{"youngest", "any"} {
		for _, live := range []int{1_000, 100_000} {
			b.Run(fmt.Sprintf("%s of %d", among, live), func(b *testing.B) {
				c, choices := newCrowd(b, live), live
				if among == "youngest" {
					choices = 64
				}
				driverCalls, policyCalls := c.gpu.Calls(), c.stats().PolicyCalls
				b.ReportAllocs()
				for n := 0; b.Loop(); n++ {
					c.replace(c.random.IntN(choices), n)
				}
				b.ReportMetric(float64(c.gpu.Calls()-driverCalls), "driver-calls")
				b.ReportMetric(float64(c.stats().PolicyCalls-policyCalls), "policy-calls")
			})
		}
	}
}
