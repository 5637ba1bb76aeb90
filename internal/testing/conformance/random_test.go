package conformance

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

// A randomProgram keeps to the API's terms in a pool that is too small for it,
// while its policy faults and, on the fake, its driver fails.
type randomProgram struct {
	*pool
	random    *rand.Rand
	streams   []engine.Stream
	exclusive bool
}

func TestRandomProgramsKeepTheirBytesAndTheirFixedBlocks(t *testing.T) {
	useDriver(t)
	seeds := uint64(12)
	if testing.Short() {
		seeds = 2
	}
	var evicted, restored uint64
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			exclusive := seed%3 == 1
			p := &randomProgram{pool: newPool(t, 2*large, exclusive), random: rand.New(rand.NewPCG(seed, 0)), exclusive: exclusive}
			p.streams = []engine.Stream{0, p.newStream(), p.newStream()}
			must(t, p.KeepStream(0, p.streams[1]))
			for step := range 100 {
				p.step()
				if step%25 == 24 {
					p.readBack()
				}
			}
			evicted += p.Stats()[0].Evicted
			restored += p.Stats()[0].Restored
		})
	}
	if evicted == 0 || restored == 0 {
		t.Errorf("the programs evicted %d bytes and restored %d", evicted, restored)
	}
}

func (p *randomProgram) step() {
	if len(p.blocks) == 0 {
		p.allocate()
		return
	}
	b := p.blocks[p.random.IntN(len(p.blocks))]
	switch n := p.random.IntN(100); {
	case n < 30:
		p.allocate()
	case n < 52:
		if b.seed != 0 && (b.pinned || !b.evictable) {
			p.check(b.stream, b.Ptr, b.Size, b.seed) // still queued at the free
		}
		p.try(func() error { return p.free(b) })
	case n < 85:
		p.use(b)
	case n < 92:
		p.try(func() error { p.clock.Advance(time.Second); return nil })
	case n < 98:
		p.try(func() error { return p.SetLimit(0, engine.Limit{Bytes: (2 + p.random.Uint64N(24)) * small}) })
	default:
		p.try(func() error { return p.moving(func() error { return p.Pause(p.t.Context()) }) })
		p.try(func() error { return p.moving(func() error { return p.Resume(p.t.Context()) }) })
	}
}

func (p *randomProgram) allocate() {
	most := []uint64{4 * units.KiB, units.MiB, units.MiB, 20 * units.MiB}[p.random.IntN(4)]
	r := engine.Request{Size: 1 + p.random.Uint64N(most), Stream: p.streams[p.random.IntN(3)], Evictable: p.random.IntN(2) == 0}
	var b *block
	p.watcher.allowMoves(p.exclusive)
	p.try(func() (err error) { b, err = p.request(r); return err })
	p.watcher.allowMoves(false)
	if b != nil {
		p.use(b)
	}
}

// use checks a block and writes it anew. It leaves some evictable ones pinned.
func (p *randomProgram) use(b *block) {
	if b.evictable && !b.pinned {
		if p.try(func() error { return p.pin(b) }); !b.pinned {
			return
		}
	}
	if b.seed != 0 {
		p.check(b.stream, b.Ptr, b.Size, b.seed)
	}
	p.write(b)
	if b.pinned && p.random.IntN(4) > 0 {
		p.try(func() error { return p.unpin(b) })
	}
}

// try makes an engine call, now and then with a fault in wait for it.
func (p *randomProgram) try(call func() error) {
	p.t.Helper()
	if p.random.IntN(50) == 0 {
		p.saboteur.countdown.Store(1 + p.random.Int64N(4))
	}
	if nth := 1 + p.random.IntN(40)>>p.random.IntN(4); p.random.IntN(3) == 0 && p.fake != nil {
		p.fake.Fail(fakecuda.Any, nth, 1+p.random.IntN(2), fakecuda.Unknown)
	}
	err := call()
	failed := p.fake != nil && p.fake.Heal() > 0
	var partly *engine.ResumeError
	if !failed && !errors.Is(err, engine.ErrOutOfMemory) && !errors.As(err, &partly) {
		must(p.t, err)
	}
}
