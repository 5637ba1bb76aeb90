package main

import (
	"strings"
	"testing"
	"time"
)

func TestProgressWaitsAndErasesItself(t *testing.T) {
	var out strings.Builder
	var now time.Time
	bar := &progress{out: &out, now: func() time.Time { return now }, due: now.Add(progressDelay)}
	advance := bar.task("replaying")
	advance(1, 100)
	bar.clear()
	now = now.Add(progressDelay)
	advance(25, 100)
	advance(26, 100)
	now = now.Add(progressPeriod)
	bar.task("reading")(3<<20, 0)
	bar.clear()
	if want := eraseLine + "replaying [#####...............] 25%" + eraseLine + "reading 3.0 MiB" + eraseLine; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
