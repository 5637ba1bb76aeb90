package alloc_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A cache has filled its limit with evictable blocks, under a policy that evicts those with the lowest key.
type cache struct {
	*rig
	blocks  []alloc.Block
	offered int // the most candidates in one call
}

type evictionKey func(*wire.Candidate) uint64

func leastRecentlyUsed(c *wire.Candidate) uint64 { return c.Used }

func newCache(t tester, count int, shortlist wire.Shortlist, key evictionKey, size func(i int) uint64) *cache {
	c, policy := &cache{}, spilling()
	policy.reserve = planning(wire.Plan{Shortlist: shortlist}).reserve
	policy.evict = func(_ *wire.Pool, e *wire.Eviction, out *wire.Victims) error {
		c.offered = max(c.offered, len(e.Candidates))
		for i := range e.Candidates {
			out.Order = append(out.Order, uint32(i))
		}
		slices.SortStableFunc(out.Order, func(a, b uint32) int { return int(key(&e.Candidates[a]) - key(&e.Candidates[b])) })
		return nil
	}
	c.rig = newRig(t, simgpu.Card{Total: 512 * GiB, HostMemory: 512 * GiB}, alloc.Options{Policy: policy})
	for i := range count {
		c.add(size(i))
	}
	c.must(c.SetLimit(0, alloc.Limit{Bytes: c.stats().Held}))
	return c
}

func onePage(int) uint64 { return 2 * MiB }

func (c *cache) add(size uint64) {
	b, err := c.Alloc(background, alloc.Request{Size: size, Evictable: true})
	c.must(err)
	c.blocks = append(c.blocks, b)
}

func (c *cache) use(i int) {
	c.must(c.Pin(background, c.blocks[i]))
	c.must(c.Unpin(c.blocks[i], 0))
}

// churn adds, uses and frees blocks at random, and returns how much of each is on the host by then.
func (c *cache) churn(size func(int) uint64) (onHost []uint64) {
	random := rand.New(rand.NewPCG(1, 2))
	for n := range 200 {
		switch i := random.IntN(len(c.blocks)); n % 4 {
		case 0:
			c.must(c.Free(c.blocks[i], 0))
			c.blocks = slices.Delete(c.blocks, i, i+1)
		case 1:
			c.use(i)
		default:
			c.add(size(len(c.blocks) + n))
		}
	}
	for _, b := range c.blocks {
		onHost = append(onHost, c.onHost(b))
	}
	return onHost
}

func TestAShortlistEvictsWhatTheWholeListWould(t *testing.T) {
	size := func(i int) uint64 { return []uint64{2, 4, 2, 32, 6, 48}[i%6] * MiB }
	for name, test := range map[string]struct {
		shortlist wire.Shortlist
		key       evictionKey
	}{
		"least recently used": {wire.ShortlistByUse, leastRecentlyUsed},
		"most recently used":  {wire.ShortlistByUse, func(c *wire.Candidate) uint64 { return -c.Used }},
		"oldest":              {wire.ShortlistByAge, func(c *wire.Candidate) uint64 { return c.Born }},
		"largest":             {wire.ShortlistBySize, func(c *wire.Candidate) uint64 { return -(c.Size + c.Born) }},
	} {
		t.Run(name, func(t *testing.T) {
			short, whole := newCache(t, 300, test.shortlist, test.key, size), newCache(t, 300, wire.ShortlistAll, test.key, size)
			if !slices.Equal(short.churn(size), whole.churn(size)) || short.stats().Evicted == 0 {
				t.Errorf("it evicted %d bytes, and the whole list other blocks of %d", short.stats().Evicted, whole.stats().Evicted)
			}
			if short.offered > 100 || whole.offered < 250 {
				t.Errorf("%d candidates were offered, and %d without a shortlist", short.offered, whole.offered)
			}
		})
	}
}

func TestAShortlistGrowsWithTheNeedAndNotWithThePool(t *testing.T) {
	for _, count := range []int{200, 2000} {
		c := newCache(t, count, wire.ShortlistByUse, leastRecentlyUsed, onePage)
		c.add(2 * MiB)
		equal(t, "candidates for one page", c.offered, 2*16)
		c.add(96 * MiB)
		equal(t, "candidates for 48 pages", c.offered, 2*48)
		equal(t, "evicted", c.stats().Evicted, 98*MiB)
	}
}

func TestPinnedBlocksTakeNoPlaceOnAShortlist(t *testing.T) {
	c := newCache(t, 200, wire.ShortlistByAge, func(c *wire.Candidate) uint64 { return c.Born }, onePage)
	c.add(2 * MiB)
	for i, b := range c.blocks[1:] {
		if i+1 != 100 {
			c.must(c.Pin(background, b))
		}
	}
	c.add(2 * MiB)
	equal(t, "the one unpinned block's part on the host", c.onHost(c.blocks[100]), 2*MiB)
}

func TestAPoolThatStopsEvictingDropsItsCensus(t *testing.T) {
	c := newCache(t, 200, wire.ShortlistByUse, leastRecentlyUsed, onePage)
	equal(t, "a census before any eviction", c.HasCensus(0), false)
	c.add(2 * MiB)
	equal(t, "a census after one", c.HasCensus(0), true)
	for range 200 {
		c.use(100)
	}
	equal(t, "a census after many other changes", c.HasCensus(0), false)
}
