package replay

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// A pattern is a scenario that is too long to keep as a file.
type pattern struct{ strings.Builder }

func (p *pattern) step(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *pattern) times(count int, format string) {
	for i := range count {
		p.step(format, i)
	}
}

func (p *pattern) holds(t *testing.T) {
	t.Helper()
	if result := must(library.Test(t.Context(), scenario(t, "policy lazyinit\n"+p.String()), trace.Choice{}))(t); result.Failures != nil {
		t.Error(strings.Join(result.Failures, "\n"))
	}
}

func TestAResultDoesNotPinTheTemporaryBeforeIt(t *testing.T) {
	for _, sizes := range [][2]uint64{{70_000, 1700}, {20_480, 1536}, {9000, 3000}, {1500, 512}, {700, 90}} {
		var p pattern
		for i := range 200 {
			p.step("alloc temporary%d %dKiB; alloc result%[1]d %[3]dKiB", i, sizes[0], sizes[1])
		}
		p.times(200, "free temporary%d")
		p.step("trim; expect held <= %dKiB", 200*sizes[1]+2048)
		p.holds(t)
	}
}

func TestASurvivorAmongItsLikeKeepsLittleMoreThanItself(t *testing.T) {
	for _, kib := range []int{1800, 7000, 12_000, 100_000} {
		var p pattern
		for i := range 100 {
			p.step("alloc survivor%d %dKiB; alloc others%[1]d %[3]dKiB count=4", i, kib, kib+100)
		}
		p.times(100, "free others%d")
		p.step("trim; expect held <= %dKiB", 100*(kib+2560))
		p.holds(t)
	}
}

func TestGradientsLeaveRoomForLargerActivations(t *testing.T) {
	var p pattern
	p.step("limit 4700MiB")
	for i := range 150 {
		p.step("alloc activation%d %dMiB; alloc gradient%[1]d %[3]dMiB", i, 18+i%7, 2+i%3)
	}
	p.times(150, "free activation%d busy=1ms")
	p.step("alloc larger 42MiB count=100")
	p.holds(t)
}

func TestStreamsCostLittleMemory(t *testing.T) {
	skipLongReplay(t)
	for _, streams := range []int{3, 8, 32, 200} {
		for seed := range uint64(3) {
			var p pattern
			random := rand.New(rand.NewPCG(seed, uint64(streams)))
			for i := range 1200 {
				block := i
				if i >= 200 {
					block = random.IntN(200)
					p.step("free b%d busy=1ms", block)
				}
				p.step("alloc b%d %dMiB stream=%d", block, 2+random.IntN(1+random.IntN(31)), 1+random.IntN(streams))
			}
			if r := run(t, scenario(t, p.String()), lazyinit, Options{}); over(r.PeakHeld, r.PeakLive) > 1.12 {
				t.Errorf("%d streams, seed %d: held %.3f times live", streams, seed, over(r.PeakHeld, r.PeakLive))
			}
		}
	}
}

func TestASmallGraphHoldsSmallPages(t *testing.T) {
	var p pattern
	for graph := 1; graph <= 100; graph++ {
		p.step("capture begin; alloc work%d 1500KiB stream=1 graph=%[1]d; alloc out%[1]d 100KiB stream=1 graph=%[1]d; capture end", graph)
	}
	p.step("expect held <= 400MiB")
	p.holds(t)
}

func TestAGraphsFreedBlocksServeSlightlyLargerOnes(t *testing.T) {
	var p pattern
	p.step("capture begin")
	p.times(20, "alloc old%d 99MiB graph=1; alloc scale%[1]d 5MiB graph=1")
	p.times(20, "alloc new%d 100MiB graph=1; free old%[1]d")
	p.step("capture end; expect held <= 2310MiB")
	p.holds(t)
}

func TestPhasesOfSmallAndLargeBlocksShareTheirPages(t *testing.T) {
	skipLongReplay(t)
	const small, medium, large = "512KiB count=4096", "4MiB count=512", "512MiB count=4"
	for _, phases := range [][2]string{{small, large}, {large, small}, {medium, large}, {large, medium}, {medium, small}} {
		for _, pause := range []string{"", "sleep 1s"} {
			var p pattern
			for range 12 {
				p.step("alloc a %s; free a busy=10ms; alloc b %s; free b busy=10ms; %s", phases[0], phases[1], pause)
			}
			r := run(t, scenario(t, p.String()), lazyinit, Options{})
			if r.PeakLive != 2*units.GiB || over(r.PeakHeld, r.PeakLive) > 1.1 || r.DriverSeconds > 0.25 {
				t.Errorf("%q with %q: held %.3f times live, in %.2f s of driver time", phases, pause, over(r.PeakHeld, r.PeakLive), r.DriverSeconds)
			}
		}
	}
}
