package main

import (
	"fmt"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
)

// stateCell is a device's state, with the time since its last work: "idle 5m".
func stateCell(d control.Device) string {
	if d.Idle < time.Second || d.State == "running" || d.State == "waiting" {
		return d.State
	}
	return d.State + " " + roughly(d.Idle)
}

func roughly(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return fmt.Sprintf("%dh", d/time.Hour)
}

// waits is what the program waits for.
func waits(d control.Device) []string {
	var all []string
	if d.WorkWaits {
		all = append(all, "work waits at the gate")
	}
	if d.Wanted > 0 {
		all = append(all, "requests wait for "+units.Size(d.Wanted))
	}
	return all
}

// remarks are what is too rare for a column of ps.
func remarks(d control.Device) []string {
	all := waits(d)
	if d.Anchored > 0 {
		all = append(all, units.Size(d.Anchored)+" anchored")
	}
	if d.Shadowed > 0 {
		all = append(all, units.Size(d.Shadowed)+" shadowed")
	}
	if d.GateFailures > 0 {
		all = append(all, fmt.Sprintf("gate failures %d (last: %s)", d.GateFailures, d.LastGateFailure))
	}
	return all
}
