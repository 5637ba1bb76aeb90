package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// A psLayout is the columns of a card's table.
type psLayout struct {
	headings []string
	// expendable are those that a narrow terminal loses, in order. The least useful go first.
	expendable []string
}

var (
	plainLayout = psLayout{
		[]string{"PID", "GPU", "POLICY", "STATE", "LIVE", "HELD", "HOST", "LIMIT", "FAULTS", "COMMAND"},
		[]string{"GPU", "LIMIT", "HOST", "FAULTS", "LIVE", "STATE"},
	}
	sharedLayout = psLayout{
		[]string{"PID", "NAME", "GPU", "POLICY", "STATE", "LIVE", "HELD", "HOST", "LIMIT", "FAULTS", "COMMAND"},
		[]string{"GPU", "POLICY", "LIMIT", "FAULTS", "LIVE", "HOST", "HELD"},
	}
)

// A column of these alone goes before any other.
var psUnremarkable = []string{blankCell, "0", "running"}

// A psRow has its cells by heading. Those that it lacks are blank.
type psRow map[string]string

func rowsOf(tenants []psTenant, others []engine.Process) []psRow {
	var rows []psRow
	for _, t := range tenants {
		rows = append(rows, t.row())
	}
	for _, other := range others {
		if !slices.ContainsFunc(tenants, func(t psTenant) bool { return t.member != nil && t.member.PID == other.PID }) {
			rows = append(rows, psRow{"PID": fmt.Sprint(other.PID), "HELD": sizeOr(other.Bytes, "?"), "COMMAND": cmp.Or(other.Name, "?")})
		}
	}
	return rows
}

func (t psTenant) row() psRow {
	row := psRow{}
	if m := t.member; m != nil {
		row = psRow{"PID": "?", "STATE": memberState(*m), "HELD": units.Size(m.Held), "HOST": sizeOr(m.Host, blankCell)}
	}
	if d := t.device; d != nil {
		row = psRow{
			"GPU": fmt.Sprint(d.Device), "POLICY": d.Policy, "STATE": stateCell(*d), "LIVE": units.Size(d.Live), "HELD": units.Size(d.Held),
			"HOST": sizeOr(d.Host, blankCell), "LIMIT": limitSize(d.Limit, blankCell), "FAULTS": fmt.Sprint(d.PolicyFaults), "COMMAND": t.pool.Command,
		}
		if d.State == "waiting" && t.member != nil && t.member.State == d.State { // only the arbiter times a wait
			row["STATE"] = memberState(*t.member)
		}
	}
	if pid := t.pid(); pid != 0 {
		row["PID"] = fmt.Sprint(pid)
	}
	row["NAME"] = t.name()
	return row
}

// table fits rows into the width: the command is cut, then columns go.
func (s psStyle) table(layout psLayout, given []psRow) []string {
	if len(given) == 0 {
		return nil
	}
	rows := [][]string{slices.Clone(layout.headings)}
	for _, row := range given {
		row["POLICY"], row["NAME"] = s.short(row["POLICY"]), s.short(row["NAME"])
		var cells []string
		for _, heading := range layout.headings {
			cells = append(cells, cmp.Or(row[heading], blankCell))
		}
		rows = append(rows, cells)
	}
	align := func() []string {
		var right []bool
		for _, heading := range rows[0] {
			right = append(right, !slices.Contains([]string{"NAME", "POLICY", "STATE", "COMMAND"}, heading))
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
			deleteColumn(rows, column)
		}
	}
	for _, heading := range layout.expendable {
		drop(heading, true)
	}
	drop("COMMAND", false)
	for _, heading := range layout.expendable {
		drop(heading, false)
	}
	return align()
}

func deleteColumn(rows [][]string, column int) {
	for i, row := range rows {
		rows[i] = slices.Delete(row, column, column+1)
	}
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
