package render

import (
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
)

const (
	// colours is how many sharing.html has for processes.
	colours = 8
	// leastActivity is the height that any work or wait gets, so that a request of a second shows in a day.
	leastActivity = 0.4
	// unseenWait is the share of a column, at most a tenth of a second, that calls take which wait for nobody.
	unseenWait = 0.02
)

// A sharingPage is all that sharing.html shows.
type sharingPage struct {
	Title, Trace, Model     string
	Heading, ProcessHeading []string
	Figures                 [][]string
	Warnings                []string
	Arbiters                []arbiterPanel
}

// An arbiterPanel is the scenario under one policy. Its plots are Width columns wide.
type arbiterPanel struct {
	Name, Finding     string
	Width             float64
	Levels, Times     []mark
	Card              mark
	Outside, Contexts string
	Lanes             []lane
	Figures           [][]string
}

// A lane is one process. Band is its part of the card's plot.
type lane struct {
	Name, Note, Scale        string
	Colour                   int
	Band                     string
	Held, Host, Works, Waits string
	Refusals                 []mark
	Exit                     *mark
}

func writeSharingPage(out io.Writer, c *replay.Comparison) error {
	p := sharingPage{
		Title: units.Plain(c.Trace.Name), Trace: describeTeam(c.Trace), Model: describeSharedModel(c.Results[0]),
		Heading: arbitersHeading, ProcessHeading: processesHeading, Figures: arbiterFigures(c),
	}
	// All policies share one axis, so that a slower one looks it.
	length := time.Microsecond
	for _, r := range c.Results {
		length = max(length, r.Elapsed)
	}
	found := arbiterFindings(c)
	for i, name := range arbiterLabels(c) {
		panel := newArbiterPanel(c.Results[i], length)
		panel.Name, panel.Finding = name, found[i]
		p.Arbiters = append(p.Arbiters, panel)
		for _, warning := range c.Results[i].Warnings {
			p.Warnings = append(p.Warnings, "Warning, under "+name+": "+units.Plain(warning)+".")
		}
	}
	return execute(out, "sharing.html", p)
}

func newArbiterPanel(r *replay.Result, length time.Duration) arbiterPanel {
	h, s := r.History, newScale(r.Total)
	panel := arbiterPanel{
		Width: float64(length) / float64(h.Column), Levels: s.levels(), Times: times("time", int64(length)), Figures: processFigures(r),
		Card: mark{Y: percent(float64(r.Total), s.top), Label: "the card: " + units.Size(r.Total)},
	}
	card := stack{top: s.top}
	panel.Outside, panel.Contexts = card.add(h.Means(h.Outside)), card.add(h.Means(h.Contexts))
	for i, process := range r.Processes {
		l := newLane(h, h.Processes[i], process, length)
		l.Colour, l.Band = i%colours, card.add(h.Means(h.Processes[i].Held))
		panel.Lanes = append(panel.Lanes, l)
	}
	return panel
}

func newLane(h *replay.History, tracks *replay.ProcessHistory, p *replay.ProcessResult, length time.Duration) lane {
	held, host, top := h.Means(tracks.Held), h.Means(tracks.Host), 1.0
	for i := range held {
		top = max(top, held[i]+host[i])
	}
	memory, activity := stack{top: top}, stack{top: 1}
	works, waits := enlarged(h.Means(tracks.Works), h.Means(tracks.Waits), min(unseenWait, float64(100*time.Millisecond)/float64(h.Column)))
	l := lane{
		Name: units.Plain(p.Name), Note: describeProcess(p), Scale: when(top > 1, "%s", units.Size(uint64(math.Round(top)))),
		Held: memory.add(held), Host: memory.add(host), Works: activity.add(works), Waits: activity.add(waits),
	}
	for column, count := range tracks.Refusals {
		if count > 0 {
			l.Refusals = append(l.Refusals, mark{X: min(percent((float64(column)+0.5)*float64(h.Column), float64(length)), 100), Label: "refused"})
		}
	}
	if p.Exited {
		l.Exit = &mark{X: percent(float64(p.Ended), float64(length)), Label: "exit"}
	}
	return l
}

// enlarged gives each of two shares that is not nothing at least leastActivity, and keeps their sum within 1.
func enlarged(works, waits []float64, noWait float64) ([]float64, []float64) {
	for i := range works {
		if works[i] > 0 {
			works[i] = max(works[i], leastActivity)
		}
		if waits[i] < noWait {
			waits[i] = 0
			continue
		}
		// A brief wait stays lower than brief work, or a server that answers at once would look held up.
		waits[i] = max(waits[i], leastActivity/2)
		if sum := works[i] + waits[i]; sum > 1 {
			works[i], waits[i] = works[i]/sum, waits[i]/sum
		}
	}
	return works, waits
}

func describeProcess(p *replay.ProcessResult) string {
	var notes []string
	for _, note := range []string{
		when(p.Priority != 0, "priority %d", p.Priority), when(p.Guarantee > 0, "guarantee %s", units.Size(p.Guarantee)),
		when(p.Job != "", "job %s", p.Job), when(p.User != 0, "user %d", p.User),
	} {
		if note != "" {
			notes = append(notes, note)
		}
	}
	return units.Plain(strings.Join(notes, ", "))
}

// A stack lays bands one on another, in a plot that reaches up to top.
type stack struct {
	top    float64
	filled []float64
}

// add returns the path of the next band, or nothing for one that is always empty.
func (s *stack) add(amounts []float64) string {
	if s.filled == nil {
		s.filled = make([]float64, len(amounts))
	}
	lower := s.heights()
	for i, amount := range amounts {
		s.filled[i] += amount
	}
	upper := s.heights()
	var path strings.Builder
	// One closed piece for each stretch in which the band has a height.
	for from := 0; from < len(upper); from++ {
		to := from
		for to < len(upper) && upper[to] != lower[to] {
			to++
		}
		if to > from {
			writeBand(&path, upper, lower, from, to)
			from = to
		}
	}
	return path.String()
}

func (s *stack) heights() []int {
	heights := make([]int, len(s.filled))
	for i, amount := range s.filled {
		heights[i] = plotHeight - int(math.Round(amount/s.top*plotHeight))
	}
	return heights
}

// writeBand goes right along the upper edge, and back along the lower.
func writeBand(path *strings.Builder, upper, lower []int, from, to int) {
	fmt.Fprintf(path, "M%d %d", from, upper[from])
	for x := from + 1; x < to; x++ {
		if upper[x] != upper[x-1] {
			fmt.Fprintf(path, "H%dV%d", x, upper[x])
		}
	}
	fmt.Fprintf(path, "H%dV%d", to, lower[to-1])
	for x := to - 1; x > from; x-- {
		if lower[x-1] != lower[x] {
			fmt.Fprintf(path, "H%dV%d", x, lower[x-1])
		}
	}
	fmt.Fprintf(path, "H%dZ", from)
}
