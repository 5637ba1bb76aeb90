package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/testing/workloads"
)

type outcome = workloads.Outcome

func overPeer(o *outcome) float64     { return float64(o.Limit) / float64(o.Peer()) }
func overLive(o *outcome) float64     { return float64(o.Limit) / float64(o.PeakLive) }
func peerOverLive(o *outcome) float64 { return float64(o.Peer()) / float64(o.PeakLive) }
func heldOverLive(o *outcome) float64 { return float64(o.PeakHeld) / float64(o.PeakLive) }
func driverTime(o *outcome) float64   { return o.DriverSeconds }

func spread(outcomes []*outcome, figure func(*outcome) float64) (median, worst float64) {
	values := make([]float64, len(outcomes))
	for i, o := range outcomes {
		values[i] = figure(o)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, values[len(values)-1]
}

func those(outcomes []*outcome, wanted func(*outcome) bool) []*outcome {
	return slices.DeleteFunc(slices.Clone(outcomes), func(o *outcome) bool { return !wanted(o) })
}

func lost(o *outcome) bool { return o.Lost }

// report writes the losers and a summary by kind. Its error is the verdict.
func report(out io.Writer, outcomes []*outcome) error {
	losers := those(outcomes, lost)
	if *all {
		list(out, outcomes)
	} else if len(losers) > 0 {
		slices.SortStableFunc(losers, func(a, b *outcome) int { return cmp.Compare(overPeer(b), overPeer(a)) })
		list(out, losers)
	}
	summarize(out, outcomes)
	if len(losers) > 0 {
		return fmt.Errorf("%d of %d workloads are over the bound", len(losers), len(outcomes))
	}
	if median, _ := spread(outcomes, overPeer); median >= 1 {
		return fmt.Errorf("the median limit is %.4f of the better model's", median)
	}
	return nil
}

// searched is a figure that a quick trial lacks.
func searched(format string, figures ...any) string {
	if *quick {
		return "-"
	}
	return fmt.Sprintf(format, figures...)
}

func list(out io.Writer, outcomes []*outcome) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "seed\tkind\tlive MiB\tdefault\texpandable\tbound\tours\tours/peer\theld\tdriver s\tworkload")
	for _, o := range outcomes {
		fmt.Fprintf(table, "%d\t%s\t%d\t%d\t%d\t%d\t%s\t%s\t%s\t%s\t%s\n", o.Seed, o.Kind,
			o.PeakLive/units.MiB, o.Default/units.MiB, o.Expandable/units.MiB, o.Bound()/units.MiB,
			searched("%d", o.Limit/units.MiB), searched("%.3f", overPeer(o)), searched("%d", o.PeakHeld/units.MiB), searched("%.2f", o.DriverSeconds), o.About)
	}
	fmt.Fprintln(table)
	_ = table.Flush() // to a terminal
}

func summarize(out io.Writer, outcomes []*outcome) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "kind\tcount\tover the bound\tpeer/live\tlower, higher\tours/peer\tours/live\theld/live\tdriver s")
	row := func(name string, some []*outcome) {
		if len(some) == 0 {
			return
		}
		median, worst := spread(some, peerOverLive)
		fmt.Fprintf(table, "%s\t%d\t%d\t%.3f %.2f", name, len(some), len(those(some, lost)), median, worst)
		lower, higher := those(some, func(o *outcome) bool { return o.Limit < o.Peer() }), those(some, func(o *outcome) bool { return o.Limit > o.Peer() })
		fmt.Fprint(table, "\t", searched("%d, %d", len(lower), len(higher)))
		for _, figure := range []func(*outcome) float64{overPeer, overLive, heldOverLive, driverTime} {
			median, worst := spread(some, figure)
			fmt.Fprint(table, "\t", searched("%.3f %.2f", median, worst))
		}
		fmt.Fprintln(table)
	}
	for _, kind := range workloads.Kinds() {
		row(kind, those(outcomes, func(o *outcome) bool { return o.Kind == kind }))
	}
	row("all", outcomes)
	_ = table.Flush() // to a terminal
	fmt.Fprint(out, "\nAll figures are modelled; each pair of ratios is the median and the worst. Ours and peer are the smallest limits of the policy\n"+
		"and of the better model. Lower and higher count where ours is. Held and driver time are the policy's with no limit.\n")
}
