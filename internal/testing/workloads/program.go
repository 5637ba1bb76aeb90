package workloads

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// A program writes the steps of a scenario.
type program struct {
	*rand.Rand
	// footprint is about the most that it should have live, and length about how many lines it should write.
	footprint uint64
	length    int
	// serial numbers its blocks and graphs. With firstStream, it keeps apart the programs of a mixture.
	serial, firstStream int

	// steps has a line in each element, except that a capture is one element, which a mixture cannot split.
	steps []string
	lines int
	notes []string
	live  uint64

	// stream takes the requests, and busy is the work that is queued at each free.
	stream int
	busy   time.Duration
	// graph is the one being captured, or 0.
	graph int
}

// A block is one name of the scenario.
type block struct {
	name  int
	bytes uint64
}

func (p *program) note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

func (p *program) write(format string, args ...any) {
	p.steps = append(p.steps, fmt.Sprintf(format+"\n", args...))
	p.lines++
}

func (p *program) goesOn() bool { return p.lines < p.length }

// fits reports whether the footprint has room for that much more. An empty program has room for anything.
func (p *program) fits(bytes uint64) bool { return p.live == 0 || p.live+bytes <= p.footprint }

func (p *program) alloc(size uint64) block { return p.allocMany(size, 1) }

func (p *program) allocMany(size uint64, count int) block {
	size = max(size, 1)
	var options string
	if stream := p.firstStream + p.stream; stream != 0 {
		options += fmt.Sprintf(" stream=%d", stream)
	}
	if p.graph != 0 {
		options += fmt.Sprintf(" graph=%d", p.graph)
	}
	if count > 1 {
		options += fmt.Sprintf(" count=%d", count)
	}
	p.serial++
	p.write("alloc b%d %d%s", p.serial, size, options)
	p.live += size * uint64(count)
	return block{p.serial, size * uint64(count)}
}

func (p *program) free(blocks ...block) {
	for _, b := range blocks {
		if p.live -= b.bytes; p.busy > 0 && p.graph == 0 {
			p.write("free b%d busy=%dus", b.name, p.busy.Microseconds())
		} else {
			p.write("free b%d", b.name)
		}
	}
}

func (p *program) use(b block, stream int) {
	p.write("use b%d stream=%d", b.name, p.firstStream+stream)
}

func (p *program) sleep(d time.Duration) { p.write("sleep %dus", d.Microseconds()) }

// maybeBusy has half of all programs run ahead of their device.
func (p *program) maybeBusy() {
	if p.chance(0.5) {
		p.alwaysBusy()
	}
}

func (p *program) alwaysBusy() {
	p.busy = oneOf(p, 20*time.Microsecond, 200*time.Microsecond, 2*time.Millisecond)
	p.note("busy %v", p.busy)
}

func (p *program) newGraph() int {
	p.serial++
	return p.serial
}

// captureStream is a side stream, since the default one cannot be captured.
const captureStream = 99

// capture gives the blocks that body makes to a graph's pool.
func (p *program) capture(graph int, body func()) {
	first, stream := len(p.steps), p.stream
	p.write("capture begin")
	p.graph, p.stream = graph, captureStream
	body()
	p.graph, p.stream = 0, stream
	p.write("capture end")
	p.steps = append(p.steps[:first], strings.Join(p.steps[first:], ""))
}

func (p *program) chance(share float64) bool { return p.Float64() < share }

func (p *program) between(least, most int) int { return least + p.IntN(most-least+1) }

func (p *program) logUniform(least, most uint64) uint64 {
	return uint64(float64(least) * math.Pow(float64(most)/float64(least), p.Float64()))
}

// scale is a size times a factor between least and most.
func (p *program) scale(size uint64, least, most float64) uint64 {
	return uint64(float64(size) * (least + (most-least)*p.Float64()))
}

func oneOf[T any](p *program, choices ...T) T { return choices[p.IntN(len(choices))] }

func takeAt[T any](list *[]T, i int) T {
	taken := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return taken
}

func takeAny[T any](p *program, list *[]T) T { return takeAt(list, p.IntN(len(*list))) }

func takeLast[T any](list *[]T) T { return takeAt(list, len(*list)-1) }
