package main

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

const released = `
-- go.mod --
module example.com/m
go 1.25
-- m.go --
package m
import "example.com/m/engine"
type Stats = engine.Stats
func Read(names ...string) map[string]*Stats { return nil }
-- extra/extra.go --
package extra
-- engine/engine.go --
package engine
type Stats struct { Usage; Live uint64; serial int }
func (Stats) String() string { return "" }
type Usage struct { Peak uint64 }
type Device interface { Close() error }
type Clock interface { Now() int }
const All, Half = -1, 0.5
`

// moved is the same API with its types under internal/.
const moved = `
-- go.mod --
module example.com/m
go 1.25
-- m.go --
package m
import "example.com/m/engine"
type Stats = engine.Stats
func Read(names ...string) map[string]*engine.Stats { return nil }
-- extra/extra.go --
package extra
-- engine/engine.go --
package engine
import "example.com/m/internal/body"
type ( Stats = body.Figures; Usage = body.Usage; Device = body.Device; Clock = body.Clock )
const All, Half = body.All, 0.5
-- internal/body/body.go --
package body
type Figures struct { Usage; Live uint64; serial int }
func (Figures) String() string { return "" }
type Usage struct { Peak uint64 }
type Device interface { Close() error }
type Clock interface { Now() int }
const All = -1
`

func loadText(t *testing.T, text string) *checkout {
	t.Helper()
	dir := t.TempDir()
	files, err := txtar.FS(txtar.Parse([]byte(text)))
	if err == nil {
		err = os.CopyFS(dir, files)
	}
	if err != nil {
		t.Fatal(err)
	}
	loaded, err := load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func TestOnlyBreaksAreReported(t *testing.T) {
	frozen := loadText(t, released).outlines()
	for name, c := range map[string]struct{ from, to, want string }{
		"a move":                   {},
		"a new field":              {"Live uint64", "Live, Held uint64", ""},
		"a new method of Device":   {"Close() error", "Close() error; Watch()", ""},
		"a new method of Clock":    {"Now() int", "Now() int; Tick()", "Clock.Tick: added"},
		"a lost method of Device":  {"Close() error", "", "Device.Close: removed"},
		"a changed method":         {"Close() error", "Close()", "Device.Close: changed"},
		"a lost field":             {"Live uint64;", "", "Stats.Live: removed"},
		"a narrower field":         {"Peak uint64", "Peak uint32", "Usage.Peak: changed"},
		"a field no longer inline": {"{ Usage;", "{ Usage Usage;", "Stats.Peak: removed"},
		"a hidden slice":           {"serial int", "serial []int", "old is comparable, new is not"},
		"a pointer receiver":       {"func (Figures)", "func (*Figures)", "Stats.String: removed"},
		"a constant's value":       {"All = -1", "All = -2", "All: value changed"},
		"a fraction's value":       {"0.5", "0.75", "Half: value changed"},
		"an alias made a type":     {"type Stats = engine.Stats", "type Stats engine.Stats", "Stats: changed"},
		"a lost variadic":          {"...string", "[]string", "Read: changed"},
		"a lost package":           {"-- extra/", "-- internal/extra/", "example.com/m/extra: removed"},
	} {
		t.Run(name, func(t *testing.T) {
			found, err := loadText(t, strings.Replace(moved, c.from, c.to, 1)).breaks(frozen)
			if got := strings.Join(found, "\n"); err != nil || !strings.Contains(got, c.want) || c.want == "" && got != "" {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
		})
	}
}
