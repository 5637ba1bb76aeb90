package render

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

var (
	library         replay.Library
	lazyinit, spill = trace.Choice{Name: "lazyinit"}, trace.Choice{Name: "spill"}
)

func TestMain(m *testing.M) {
	code := m.Run()
	library.Close()
	os.Exit(code)
}

// compare returns a comparison's text and its page.
func compare(t *testing.T, name, content string, options replay.Options, choices ...trace.Choice) (text, page string) {
	t.Helper()
	tr, err := trace.Read(name, strings.NewReader(content), trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer tr.Close()
	options.Timeline = true
	c, err := library.Compare(t.Context(), tr, choices, options)
	if err != nil {
		t.Fatal(err)
	}
	var terminal, browser strings.Builder
	if err := WriteComparison(&terminal, c); err != nil {
		t.Fatal(err)
	}
	if err := WritePage(&browser, c); err != nil {
		t.Fatal(err)
	}
	return terminal.String(), browser.String()
}

func wantAll(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%.3000s", want, text)
		}
	}
}

type dict map[string]any

// pickle writes dicts, lists, strings and numbers in protocol 2.
func pickle(out *bytes.Buffer, value any) {
	switch v := value.(type) {
	case int:
		out.Write(binary.LittleEndian.AppendUint64([]byte("\x8a\x08"), uint64(v)))
	case string:
		out.Write(append(binary.LittleEndian.AppendUint32([]byte("X"), uint32(len(v))), v...))
	case []any:
		out.WriteString("](")
		for _, item := range v {
			pickle(out, item)
		}
		out.WriteString("e")
	case dict:
		out.WriteString("}(")
		for key, item := range v {
			pickle(out, key)
			pickle(out, item)
		}
		out.WriteString("u")
	}
}

// failedRun has 6 GiB live in file's line 7 and 8 GiB held, and is then refused a request.
func failedRun(file string, request, cardFree int) string {
	out := bytes.NewBufferString("\x80\x02")
	pickle(out, dict{
		"segments": []any{dict{"device": 0, "address": 0, "total_size": 8 * units.GiB, "blocks": []any{}}},
		"device_traces": []any{[]any{
			dict{"action": "alloc", "addr": 0, "size": 6 * units.GiB, "frames": []any{dict{"filename": file, "line": 7, "name": "load"}}},
			dict{"action": "oom", "size": request, "device_free": cardFree},
		}},
	})
	return out.String() + "."
}

func TestFailureOnAFullCardIsReplayedInTheSameRoom(t *testing.T) {
	text, page := compare(t, "oom.pickle", failedRun("train.py", 2560*units.MiB, units.GiB), replay.Options{}, lazyinit, spill)
	wantAll(t, text, "the room that the recorded run had", "There was enough memory free: 3.00 GiB of the 9.00 GiB",
		"2.00 GiB of that lay in PyTorch's cache", "lazyinit and spill serve that request.", "only a lower bound",
		"6.00 GiB  1 block  train.py:7 in load", "Use lazyinit: it gets past the recorded failure")
	wantAll(t, page, "train.py:7 in load", "refused in the recording", `class="refusal"`)

	text, _ = compare(t, "oom.pickle", failedRun("train.py", 4*units.GiB, units.GiB), replay.Options{}, lazyinit, spill)
	wantAll(t, text, "needs at least 1.00 GiB more", "spill serves that request; lazyinit does not.", "with up to 1.50 GiB on the host")

	text, _ = compare(t, "my oom.pickle", failedRun("train.py", 4*units.GiB, units.GiB), replay.Options{}, lazyinit)
	wantAll(t, text, "None of these policies serves that request.", "\n  gpupolicy fit 'my oom.pickle'\n")
}

func TestFailureUnderAnUnknownCapClaimsNothing(t *testing.T) {
	text, _ := compare(t, "oom.pickle", failedRun("train.py", units.GiB, 50*units.GiB), replay.Options{}, lazyinit)
	if wantAll(t, text, "give that cap as --limit", "may have more room than the recorded run had"); strings.Contains(text, "gets past") {
		t.Error(text)
	}
}

func TestTheLineToPasteHasEverySetting(t *testing.T) {
	options := replay.Options{Limit: &engine.Limit{Bytes: 4 * units.GiB}, Exclusive: true}
	choice := spill.With(map[string]string{"order": "oldest", "max_host": "32 GiB"})
	text, _ := compare(t, "s", "alloc a 5GiB", options, lazyinit, choice)
	wantAll(t, text, "\n  gpupolicy run --policy spill --set 'max_host=32 GiB' --set order=oldest --limit 4GiB --exclusive -- COMMAND\n")
	text, _ = compare(t, "s", "limit 1GiB\nalloc a 2GiB", replay.Options{}, spill)
	wantAll(t, text, "gpupolicy run --policy spill --limit 1GiB -- COMMAND")
	text, _ = compare(t, "s", failedRun("train.py", 1, 0), options, lazyinit, choice)
	wantAll(t, text, `gpupolicy.install("spill", {"max_host": "32 GiB", "order": "oldest"}, limit="4GiB", exclusive=True)`)
}

const hostile = "<script>alert(1)</script><img src=x>\x1b[2J\u202e\n\t\"'.py"

func TestTextFromATraceStaysText(t *testing.T) {
	for _, content := range []string{
		failedRun(hostile, units.GiB, 0),
		fmt.Sprintf("device 8GiB name=%q\nalloc a 1GiB client=%[1]q tag=%[1]q\nalloc b 500GiB client=%[1]q", hostile),
	} {
		text, page := compare(t, hostile, content, replay.Options{}, lazyinit)
		wantAll(t, text, "<script>")
		wantAll(t, page, "&lt;script&gt;")
		if strings.ContainsFunc(text+page, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("a control character came through:\n%q", text)
		}
		for _, markup := range []string{"<script", "<img", "ZgotmplZ", "http://", "https://"} {
			if strings.Contains(page, markup) {
				t.Errorf("the page has %s", markup)
			}
		}
	}
}

// spiky doubles its memory once, for a microsecond, among many steps of a millisecond.
func spiky(steps int) string {
	var text strings.Builder
	text.WriteString("alloc data 4GiB\n")
	for i := range steps {
		if i == steps/3 {
			text.WriteString("alloc copy 4GiB tag=copy\nsleep 1us\nfree copy\n")
		}
		fmt.Fprintf(&text, "alloc x %dMiB\nsleep 1ms\nfree x\n", 1+i*i%97)
	}
	return text.String()
}

func TestPageDoesNotGrowWithTheTrace(t *testing.T) {
	for _, steps := range []int{2000, 20_000} {
		_, page := compare(t, "s", spiky(steps), replay.Options{}, lazyinit)
		wantAll(t, page, "peak 8.00 GiB, 4.00 GiB of it short-lived")
		if len(page) > 200_000 {
			t.Errorf("%d steps make a page of %d bytes", steps, len(page))
		}
	}
}

func TestTracesWithNothingToPlot(t *testing.T) {
	for _, content := range []string{"scenario 1", "sleep 1ns", "alloc a 0", "alloc a 1", "alloc a 15EiB", "alloc a 500PiB"} {
		text, page := compare(t, "s", content, replay.Options{}, lazyinit)
		if both := text + page; strings.Contains(both, "NaN") || strings.Contains(both, "Inf") || strings.Contains(both, "%!") {
			t.Errorf("%s:\n%s", content, both)
		}
	}
}

func TestTraceFromALargerCard(t *testing.T) {
	const log, hint = "Action,Pointer,Size\nallocate,0x10,100000000000\n", "give its size as --capacity"
	text, _ := compare(t, "log", log, replay.Options{}, lazyinit)
	wantAll(t, text, hint)
	if text, _ = compare(t, "log", log, replay.Options{Capacity: 40 * units.GiB}, lazyinit); strings.Contains(text, hint) {
		t.Errorf("a card that was asked for is questioned:\n%s", text)
	}
}
