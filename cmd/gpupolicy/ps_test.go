package main

import (
	"strings"
	"testing"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/nvml"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
)

func busyMachine(cards ...nvml.Card) psMachine {
	on := func(command string, stats engine.Stats) *control.Status {
		stats.Name, stats.UUID, stats.Total = "H100", "GPU-b", 80*units.GiB
		return &control.Status{Command: command, Devices: []control.Device{{Stats: stats}}}
	}
	return joinCards([]poolState{
		{PID: 100, Status: on("python 学習.py --epochs 100", engine.Stats{Policy: "fraction", State: "running", Live: 10 * units.GiB, Held: 30 * units.GiB})},
		{PID: 2000, Status: on("serve\x1b[2J", engine.Stats{
			Policy: "spill", Live: 12 * units.GiB, Host: 2 * units.GiB, Held: 10 * units.GiB, Limit: 10 * units.GiB, PolicyFaults: 1,
			State: "idle", Idle: 5 * time.Minute, Wanted: units.GiB, Anchored: 2 * units.GiB, Shadowed: 3 * units.GiB, GateFailures: 4, LastGateFailure: "a capture",
		})},
		{PID: 3000, Status: &control.Status{Command: "jupyter", Policy: control.Policy{Name: "lazyinit"}}},
		{PID: 4000, Error: "no answer within 3s: it may be stopped"},
	}, cards, func(string) []engine.Process {
		return []engine.Process{{PID: 100, Bytes: 31 * units.GiB}, {PID: 77, Name: "Xorg", Bytes: 19 * units.GiB}}
	})
}

var secondCard = nvml.Card{Index: 1, Name: "H100", UUID: "GPU-b", Total: 80 * units.GiB, Free: 20 * units.GiB}

func TestPsView(t *testing.T) {
	const want = `card 1: H100  80.00 GiB
[####################===================++++++++++++++++++++...................]
# live 20.00 GiB  = spare 20.00 GiB  + outside 20.00 GiB  . free 20.00 GiB
 PID  POLICY    STATE         LIVE       HELD      HOST      LIMIT  FAULTS
 100  fraction  running  10.00 GiB  30.00 GiB         -          -       0
2000  spill     idle 5m  12.00 GiB  10.00 GiB  2.00 GiB  10.00 GiB       1
  77  -         -                -  19.00 GiB         -          -       -
process 2000: requests wait for 1.00 GiB; 2.00 GiB anchored; 3.00 GiB shadowed;
gate failures 4 (last: a capture)

Nothing allocated yet:
 PID  POLICY    COMMAND
3000  lazyinit  jupyter

process 4000: no answer within 3s: it may be stopped`
	if got := strings.Join(busyMachine(secondCard).lines(psStyle{width: 80}), "\n"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestPsShowsCommandsPlainly(t *testing.T) {
	text := strings.Join(busyMachine(secondCard).lines(psStyle{width: 89}), "\n")
	if !strings.Contains(text, "  python ~\n") || !strings.Contains(text, "  serve�[~\n") {
		t.Errorf("got:\n%s", text)
	}
}

func TestPsClaimsNoFreeMemoryWithoutNVML(t *testing.T) {
	machine := busyMachine()
	machine.NVMLError = "NVML is not available"
	text := strings.Join(machine.lines(psStyle{}), "\n")
	if strings.Contains(text, "free") || !strings.Contains(text, "not in a pool 40.00 GiB") || !strings.Contains(text, machine.NVMLError) {
		t.Errorf("got:\n%s", text)
	}
}

func TestPsFitsEveryTerminal(t *testing.T) {
	fitsEveryTerminal(t, busyMachine(secondCard), "30.00 GiB")
	fitsEveryTerminal(t, sharedMachine(secondCard), "waiting 2.5s")
}

func fitsEveryTerminal(t *testing.T, machine psMachine, essential string) {
	t.Helper()
	for width := 1; width <= 130; width++ {
		style := psStyle{width: width, height: 1 + width%20, unicode: true}
		lines := machine.lines(style)
		for _, line := range lines {
			if runewidth.StringWidth(line) > width {
				t.Fatalf("at %d columns: %q", width, line)
			}
		}
		if text := strings.Join(lines, "\n"); width >= 30 && !strings.Contains(text, essential) {
			t.Fatalf("at %d columns, %q is lost:\n%s", width, essential, text)
		}
		if rows := 1 + strings.Count(screenful(lines, "footer", style), "\n"); rows > style.height {
			t.Fatalf("%d rows on a screen of %d", rows, style.height)
		}
	}
}
