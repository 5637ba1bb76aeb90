//go:build cgo

package main

import (
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
)

func TestMemoryInfo(t *testing.T) {
	const cardFree, cardTotal = 50, 80
	for name, c := range map[string]struct {
		stats       engine.Stats
		free, total uint64
	}{
		"no pool":            {engine.Stats{}, 50, 80},
		"the cache is free":  {engine.Stats{Held: 20, Cached: 15, Live: 5}, 65, 80},
		"a limit":            {engine.Stats{Limit: 24, Held: 20, Cached: 15, Live: 5, Charged: 2}, 17, 24},
		"a limit above all":  {engine.Stats{Limit: 100}, 50, 80},
		"a ceiling":          {engine.Stats{Ceiling: 8, Held: 8, Cached: 6, Live: 2}, 6, 80},
		"a limit below live": {engine.Stats{Limit: 4, Held: 10, Live: 10}, 0, 10},
		"data on the host":   {engine.Stats{Limit: 24, Held: 24, Cached: 1, Live: 30, Host: 7}, 1, 31},
	} {
		if free, total := memoryInfo(c.stats, cardFree, cardTotal); free != c.free || total != c.total {
			t.Errorf("%s: %d of %d are free, want %d of %d", name, free, total, c.free, c.total)
		}
	}
}

func TestFreeMemoryIsWholePages(t *testing.T) {
	stats := engine.Stats{Limit: 4 * largePage, Held: smallPage, Live: 512}
	if free, _ := memoryInfo(stats, 1<<40, 1<<40); free != 3*largePage {
		t.Errorf("%d bytes are free, want three large pages", free)
	}
}
