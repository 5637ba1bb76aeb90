package main

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
)

const (
	widestBar    = 100
	widestPolicy = 20
	cellGap      = "  "
	blankCell    = "-"
)

// A psStyle is what the output can show. A width of 0 is no bound.
type psStyle struct {
	width, height int
	unicode       bool
}

func styleFor(out io.Writer) psStyle {
	locale := strings.ToUpper(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG")))
	style := psStyle{unicode: strings.Contains(locale, "UTF")}
	if file, ok := out.(*os.File); ok && isTerminal(out) {
		width, height, _ := term.GetSize(int(file.Fd())) // zero where the terminal does not say
		style.width, style.height = cmp.Or(width, 80), cmp.Or(height, 24)
	}
	return style
}

func (s psStyle) clip(line string) string {
	if s.width == 0 {
		return line
	}
	return s.clipTo(line, s.width)
}

func (s psStyle) clipTo(text string, width int) string {
	if s.unicode {
		return runewidth.Truncate(text, width, "…")
	}
	return runewidth.Truncate(text, width, "~")
}

// wrap puts as many of the parts on each line as fit.
func (s psStyle) wrap(gap string, parts []string) []string {
	lines := parts[:1:1]
	for _, part := range parts[1:] {
		if longer := lines[len(lines)-1] + gap + part; s.width == 0 || runewidth.StringWidth(longer) <= s.width {
			lines[len(lines)-1] = longer
		} else {
			lines = append(lines, part)
		}
	}
	return lines
}

func (s psStyle) paragraph(text string) []string {
	return s.wrap(" ", strings.Split(units.Plain(text), " "))
}

func printLines(out io.Writer, lines []string) error {
	_, err := io.WriteString(out, strings.Join(lines, "\n")+"\n")
	return err
}

// lines is a section for each card, then the pools that are on none.
func (m psMachine) lines(style psStyle) []string {
	var sections [][]string
	for _, card := range m.Cards {
		sections = append(sections, slices.Concat(card.summary(style), style.table(m.rowsOn(card)), m.remarksOn(card, style)))
	}
	var idle [][]string
	var silent []string
	for _, pool := range m.Pools {
		if pool.Status == nil {
			silent = append(silent, style.paragraph(fmt.Sprintf("process %d: %s", pool.PID, pool.Error))...)
		} else if len(pool.Devices) == 0 {
			idle = append(idle, []string{fmt.Sprint(pool.PID), style.clipTo(units.Plain(pool.Policy.Name), widestPolicy), pool.Command})
		}
	}
	if idle != nil {
		idle = slices.Insert(idle, 0, []string{"PID", "POLICY", "COMMAND"})
		sections = append(sections, append([]string{"Nothing allocated yet:"}, alignCells(idle, []bool{true})...))
	}
	if silent != nil {
		sections = append(sections, silent)
	}
	if len(m.Pools) == 0 {
		sections = append(sections, style.paragraph("No process has a pool. Start one with `gpupolicy run`, or with gpupolicy.install() in Python."))
	} else if m.NVMLError != "" && len(m.Cards) > 0 {
		sections = append(sections, style.paragraph("Other users of the cards are not known: "+m.NVMLError))
	}

	var lines []string
	for _, section := range sections {
		for _, line := range section {
			lines = append(lines, style.clip(line))
		}
		lines = append(lines, "")
	}
	return lines[:len(lines)-1]
}

// summary is a card's heading, its bar and the bar's key.
func (c psCard) summary(style psStyle) []string {
	name := units.Plain(c.Name)
	if c.Index != nil {
		name = fmt.Sprintf("card %d: %s", *c.Index, name)
	}
	marks := []string{"#", "=", "+", "."}
	if style.unicode {
		marks = []string{"█", "▒", "░", "·"}
	}
	labels := []string{"live", "spare", "outside", "free"}
	parts := []uint64{c.Live, c.Held - c.Live, c.Outside, c.Total - min(c.Total, c.Held+c.Outside)}
	if c.Index == nil {
		labels[2], labels[3] = "", "not in a pool"
	}
	var key []string
	for i, label := range labels {
		if label != "" {
			key = append(key, fmt.Sprintf("%s %s %s", marks[i], label, units.Size(parts[i])))
		}
	}
	width := max(min(cmp.Or(style.width, 80), widestBar)-len("[]"), len(parts))
	return slices.Concat(
		style.wrap(cellGap, []string{name, units.Size(c.Total)}),
		[]string{"[" + barOf(parts, marks, width) + "]"},
		style.wrap(cellGap, key),
	)
}

// barOf rounds the edges between the parts, not their lengths, so that they always fill the width.
func barOf(parts []uint64, marks []string, width int) string {
	var total, sum float64
	for _, part := range parts {
		total += float64(part)
	}
	var bar strings.Builder
	drawn := 0
	for i, part := range parts {
		sum += float64(part)
		edge := width
		if i < len(parts)-1 {
			edge = int(sum/max(total, 1)*float64(width) + 0.5)
		}
		bar.WriteString(strings.Repeat(marks[i], edge-drawn))
		drawn = edge
	}
	return bar.String()
}

var psHeadings = []string{"PID", "GPU", "POLICY", "STATE", "LIVE", "HELD", "HOST", "LIMIT", "FAULTS", "COMMAND"}

// psExpendable are the columns that a narrow terminal loses, in order. The least useful go first.
var psExpendable = []string{"GPU", "LIMIT", "HOST", "FAULTS", "LIVE", "STATE"}

// A column of these alone goes before any other.
var psUnremarkable = []string{blankCell, "0", "running"}

func (m psMachine) poolsOn(card psCard) iter.Seq2[poolState, control.Device] {
	return func(yield func(poolState, control.Device) bool) {
		for _, pool := range m.Pools {
			if pool.Status == nil {
				continue
			}
			for _, d := range pool.Devices {
				if d.UUID == card.UUID && !yield(pool, d) {
					return
				}
			}
		}
	}
}

func (m psMachine) remarksOn(card psCard, style psStyle) []string {
	var lines []string
	for pool, d := range m.poolsOn(card) {
		if all := remarks(d); all != nil {
			lines = append(lines, style.paragraph(fmt.Sprintf("process %d: %s", pool.PID, strings.Join(all, "; ")))...)
		}
	}
	return lines
}

func (m psMachine) rowsOn(card psCard) [][]string {
	var rows [][]string
	for pool, d := range m.poolsOn(card) {
		rows = append(rows, []string{
			fmt.Sprint(pool.PID), fmt.Sprint(d.Device), d.Policy, stateCell(d), units.Size(d.Live), units.Size(d.Held),
			sizeOr(d.Host, blankCell), sizeOr(d.Limit, blankCell), fmt.Sprint(d.PolicyFaults), pool.Command,
		})
	}
	for _, other := range card.Others {
		rows = append(rows, []string{
			fmt.Sprint(other.PID), blankCell, blankCell, blankCell, blankCell, sizeOr(other.Bytes, "?"),
			blankCell, blankCell, blankCell, cmp.Or(other.Name, "?"),
		})
	}
	return rows
}

// table fits rows under psHeadings into the width: the command is cut, then columns go.
func (s psStyle) table(rows [][]string) []string {
	if len(rows) == 0 {
		return nil
	}
	rows = append([][]string{slices.Clone(psHeadings)}, rows...)
	policy := slices.Index(psHeadings, "POLICY")
	for _, row := range rows {
		row[policy] = s.clipTo(units.Plain(row[policy]), widestPolicy)
	}
	align := func() []string {
		var right []bool
		for _, heading := range rows[0] {
			right = append(right, heading != "POLICY" && heading != "STATE" && heading != "COMMAND")
		}
		return alignCells(rows, right)
	}
	tooWide := func() bool { return s.width > 0 && len(align()[0]) > s.width }
	drop := func(heading string, blankOnly bool) {
		column := slices.Index(rows[0], heading)
		if column < 0 || !tooWide() {
			return
		}
		says := func(row []string) bool { return !slices.Contains(psUnremarkable, row[column]) }
		if !blankOnly || !slices.ContainsFunc(rows[1:], says) {
			for i, row := range rows {
				rows[i] = slices.Delete(row, column, column+1)
			}
		}
	}
	for _, heading := range psExpendable {
		drop(heading, true)
	}
	drop("COMMAND", false)
	for _, heading := range psExpendable {
		drop(heading, false)
	}
	return align()
}

// alignCells makes each cell plain and pads it to its column, by the width that
// a terminal gives it. The last cell of a row widens no column unless it is set right.
func alignCells(rows [][]string, right []bool) []string {
	isRight := func(column int) bool { return column < len(right) && right[column] }
	widths := map[int]int{}
	for _, row := range rows {
		for column, cell := range row {
			if column < len(row)-1 || isRight(column) {
				widths[column] = max(widths[column], runewidth.StringWidth(units.Plain(cell)))
			}
		}
	}
	var lines []string
	for _, row := range rows {
		cells := make([]string, len(row))
		for column, cell := range row {
			cells[column] = units.Plain(cell)
			if isRight(column) {
				cells[column] = runewidth.FillLeft(cells[column], widths[column])
			} else if column < len(row)-1 {
				cells[column] = runewidth.FillRight(cells[column], widths[column])
			}
		}
		lines = append(lines, strings.Join(cells, cellGap))
	}
	return lines
}
