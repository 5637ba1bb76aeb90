package alloc_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/ops/arbiter"
	"github.com/gpupolicy/gpupolicy/policies"
)

var (
	firstMob = flag.Uint64("mob-seed", 0, "the seed of the first mob of members")
	mobs     = flag.Uint64("mobs", 8, "how many mobs of members to run")
)

// tooLong is far above a round of turns, and under the engine's own last resort. It is in the bubble's time.
const tooLong = 2 * time.Minute

// A mob is members with several threads each, under fairshare. A seed fixes what each goroutine does, but not their order.
type mob struct {
	t       *testing.T
	seed    uint64
	machine *simgpu.Driver
	cards   int
	// In a steady mob the arbiter stays. If the host is roomy too, every request must be served.
	steady, roomy bool

	mu      sync.Mutex
	arbiter *arbiter.Arbiter
	dropped chan struct{}
}

func shipped(t *testing.T, name string, settings map[string]string) alloc.Policy {
	t.Helper()
	module, err := policies.Read(name)
	if err != nil {
		t.Fatal(err)
	}
	policy, err := hostabi.Load(module, hostabi.Options{Settings: settings})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = policy.Close() })
	return policy
}

func TestMobsOfThreadedMembersKeepTheirDataAndNeverHang(t *testing.T) {
	arbiters := []alloc.Policy{
		shipped(t, "fairshare", map[string]string{"turn": "100ms", "idle": "100ms"}),
		shipped(t, "fairshare", map[string]string{"turn": "100ms", "idle": "100ms", "max_host": "1GiB"}),
	}
	members := []alloc.Policy{
		shipped(t, "spill", map[string]string{"margin": "32MiB"}),
		shipped(t, "spill", map[string]string{"margin": "32MiB", "offload_after": "400ms"}),
	}
	if testing.Short() {
		*mobs = min(*mobs, 3)
	}
	for seed := *firstMob; seed < *firstMob+*mobs; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				card := simgpu.Card{Total: GiB, Context: 64 * MiB, HostMemory: 16 * GiB}
				c := &mob{t: t, seed: seed, machine: simgpu.New(card, card), steady: seed&1 == 0, roomy: seed>>2&1 == 0, cards: 1 + int(seed>>1&1)}
				c.run(arbiters[seed>>2&1], members)
			})
		})
	}
}

func (c *mob) random(of ...int) *rand.Rand {
	var stream uint64
	for _, n := range of {
		stream = stream<<8 | uint64(n+1)
	}
	return rand.New(rand.NewPCG(c.seed, stream))
}

// nap lasts a multiple of a copy's time, so that many goroutines wake at once.
func nap(random *rand.Rand, most time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(most) + 1)).Round(5 * time.Millisecond))
}

func (c *mob) run(policy alloc.Policy, members []alloc.Policy) {
	c.replaceArbiter(policy)
	var group sync.WaitGroup
	for n := range 4 {
		group.Go(func() { c.member(n, members[n%len(members)]) })
	}
	ctx, stop := context.WithCancel(background)
	ended := start(func() error {
		for random := c.random(); !c.steady && ctx.Err() == nil; c.replaceArbiter(policy) {
			nap(random, 3*time.Second)
		}
		return nil
	})
	group.Wait()
	stop()
	_ = ended.result()
	c.arbiter.Close()
}

func (c *mob) replaceArbiter(policy alloc.Policy) {
	next, err := arbiter.New(arbiter.Options{Policy: policy, Clock: bubbleClock{}, HostTotal: 16 * GiB})
	if err != nil {
		panic(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.arbiter != nil {
		c.arbiter.Close()
		close(c.dropped)
	}
	c.arbiter, c.dropped = next, make(chan struct{})
}

func (c *mob) current() (*arbiter.Arbiter, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.arbiter, c.dropped
}

// carry stands for the socket: messages are late, and only the latest of each device arrives.
func (c *mob) carry(ctx context.Context, p *process, who arbiter.Identity, random *rand.Rand) {
	a, dropped := c.current()
	var mu sync.Mutex
	orders, ordered := map[int]alloc.Order{}, make(chan struct{}, 1)
	seat := a.Join(who, func(device int, order alloc.Order) {
		mu.Lock()
		defer mu.Unlock()
		orders[device] = order
		select {
		case ordered <- struct{}{}:
		default:
		}
	})
	defer seat.Leave()
	p.takeDemands()
	p.SetArbitrated(true)
	defer p.SetArbitrated(false)
	for ; ; nap(random, 5*time.Millisecond) {
		select {
		case <-ctx.Done():
			return
		case <-dropped:
			return
		case <-p.told:
			for device, demand := range p.takeDemands() {
				p.check(seat.Tell(device, demand))
			}
		case <-ordered:
			mu.Lock()
			latest := orders
			orders = map[int]alloc.Order{}
			mu.Unlock()
			for device, order := range latest {
				p.Obey(device, order)
			}
		}
	}
}

func (c *mob) member(n int, policy alloc.Policy) {
	p, random := newProcess(c.t, c.machine, policy), c.random(n)
	who := arbiter.Identity{Name: fmt.Sprint("member ", n), Priority: int64(random.IntN(8) / 7), Job: []string{"", "", "ranks"}[random.IntN(3)]}
	var helpers, threads sync.WaitGroup
	joined, leave := context.WithCancel(background)
	helpers.Go(func() {
		for random := c.random(n, 100); joined.Err() == nil; nap(random, 300*time.Millisecond) {
			c.carry(joined, p, who, random)
		}
	})
	nap(random, time.Second)
	for i := range 3 {
		w := &thread{process: p, mob: c, random: c.random(n, i), stream: alloc.Stream(i + 1), name: who.Name}
		threads.Go(w.run)
	}
	for range 4 {
		nap(random, 3*time.Second)
		(&thread{process: p, mob: c, random: random, name: who.Name}).operate()
	}
	threads.Wait()
	p.end()
	leave()
	helpers.Wait()
}

type thread struct {
	*process
	mob    *mob
	random *rand.Rand
	stream alloc.Stream
	name   string
	blocks [4]writtenBlock
}

// timed fails with the state of all, as a hang in a bubble would only show as timers that run for ever.
func (w *thread) timed(what string, call func() error) {
	alarm := time.AfterFunc(tooLong, func() {
		a, _ := w.mob.current()
		panic(fmt.Sprintf("seed %d: %s hangs in %s\n%+v\n%+v", w.mob.seed, w.name, what, w.Stats(), a.Status()))
	})
	defer alarm.Stop()
	if err := call(); !errors.As(err, new(*alloc.LeftError)) && !errors.As(err, new(*alloc.ResumeError)) && !errors.Is(err, alloc.ErrOutOfMemory) {
		w.check(err)
	}
}

func (w *thread) run() {
	for range 60 {
		b := &w.blocks[w.random.IntN(len(w.blocks))]
		switch n := w.random.IntN(40); {
		case n < 14 || b.Size == 0:
			w.retire(b)
			w.timed("an allocation", func() error { return w.allocate(b) })
		case n < 32:
			w.rewrite(b)
		case n < 34: // all threads stop at the same moments, so that the process is idle
			time.Sleep(time.Until(time.Now().Truncate(2 * time.Second).Add(2 * time.Second)))
		case n < 35:
			w.timed("an anchoring", func() error { return w.Anchor(background, b.Block) })
			w.rewrite(b)
			w.retire(b)
		case n < 36:
			w.timed("a pause", func() error { return unlessCapturing(w.PauseTag(background, w.tag(), false)) })
			nap(w.random, 300*time.Millisecond)
			w.timed("a resume", func() error { return unlessCapturing(w.ResumeTag(background, w.tag())) })
		case n < 37:
			w.timed("a capture", func() error { return w.BeginCapture(b.Device) })
			w.rewrite(b)
			w.check(w.EndCapture(b.Device))
		}
		nap(w.random, 50*time.Millisecond)
	}
	for i := range w.blocks {
		w.retire(&w.blocks[i])
	}
}

func unlessCapturing(err error) error {
	if errors.Is(err, alloc.ErrCaptureGoingOn) {
		return nil
	}
	return err
}

func (w *thread) tag() string { return fmt.Sprint("thread ", w.stream) }

func (w *thread) allocate(b *writtenBlock) (err error) {
	size := 1 + w.random.Uint64N([]uint64{MiB, 60 * MiB, 120 * MiB}[w.random.IntN(3)])
	b.Block, err = w.Alloc(background, alloc.Request{Device: w.random.IntN(w.mob.cards), Size: size, Stream: w.stream, Tag: w.tag()})
	if err != nil && w.mob.steady && w.mob.roomy {
		w.t.Errorf("%s is refused though the host has room: %v", w.name, err)
	}
	w.rewrite(b)
	return err
}

func (w *thread) rewrite(b *writtenBlock) {
	if b.Size == 0 {
		return
	}
	patience := 2 * tooLong
	if w.random.IntN(30) == 0 { // the user interrupts
		patience = 20 * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(background, patience)
	defer cancel()
	old := b.value
	b.value = w.random.Uint64() | 1
	w.timed("a kernel", func() error {
		w.kernel(ctx, w.stream, b.Block, old, b.value)
		return nil
	})
}

func (w *thread) retire(b *writtenBlock) {
	w.rewrite(b)
	nap(w.random, 10*time.Millisecond) // so that some frees come in mid-move
	w.check(w.Free(b.Block, w.stream))
	*b = writtenBlock{}
}

func (w *thread) operate() {
	switch w.random.IntN(3) {
	case 0:
		w.timed("a trim", func() error { return w.Trim(background, 0) })
	case 1:
		w.check(w.SetLimit(0, alloc.Limit{Bytes: uint64(w.random.IntN(3)) * 200 * MiB}))
		w.timed("a limit", func() error { return w.MeetLimit(background, 0) })
	case 2:
		w.timed("an operator's pause", func() error { return w.Suspend(background, "") })
		nap(w.random, 500*time.Millisecond)
		w.timed("an operator's resume", func() error { return unlessCapturing(w.Unsuspend(background, "")) })
	}
}
