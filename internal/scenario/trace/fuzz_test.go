package trace

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

// fuzzReader holds whatever is read to what a replay relies on. The prefix
// keeps the fuzzer's work with one reader.
func fuzzReader(f *testing.F, prefix string, seeds ...string) {
	for _, seed := range seeds {
		f.Add(strings.TrimPrefix(seed, prefix))
	}
	f.Fuzz(func(t *testing.T, content string) {
		trace, err := Read("t", strings.NewReader(prefix+content), Options{})
		if err != nil {
			return
		}
		defer trace.Close()
		if err := audit(trace); err != nil {
			t.Fatal(err)
		}
	})
}

func audit(trace *Trace) error {
	live := map[uint32]bool{}
	var started []map[uint32]bool // the live blocks of each process
	var count int64
	err := trace.Walk(func(s *Step) error {
		count++
		onBlock := s.Kind >= Use && s.Kind <= Touch || s.Kind == Export || s.Kind == Expect && s.Expect.Place != ""
		switch {
		case int(s.Site) >= len(trace.Sites), s.Duration < 0, s.Block > maxLiveBlocks:
			return fmt.Errorf("out of range: %+v", *s)
		case s.Kind == Switch && int(s.Block) > min(len(started), len(trace.Processes)-1):
			return fmt.Errorf("its process is unknown, or out of order: %+v", *s)
		case s.Kind == Switch:
			if int(s.Block) == len(started) {
				started = append(started, map[uint32]bool{})
			}
			live = started[s.Block]
		case trace.Arbiter != nil && len(started) == 0 && s.Kind != Sleep && s.Kind != Outside && s.Kind != SwapArbiter:
			return fmt.Errorf("no process takes it: %+v", *s)
		case onBlock && !live[s.Block]:
			return fmt.Errorf("its block is not live: %+v", *s)
		case s.Kind == Alloc && live[s.Block] && trace.Format != Scenario:
			return fmt.Errorf("its block is live already: %+v", *s)
		case s.Kind == Alloc && !s.Fails, s.Kind == Free:
			live[s.Block] = s.Kind == Alloc
		}
		return nil
	})
	if err == nil && count != trace.Steps {
		err = fmt.Errorf("walked %d steps of %d", count, trace.Steps)
	}
	return err
}

func FuzzScenario(f *testing.F) {
	paths, _ := filepath.Glob("../../../testdata/scenarios/*/*.scenario")
	var seeds []string
	for _, path := range paths {
		seeds = append(seeds, file(f, path))
	}
	fuzzReader(f, "scenario 1\n", seeds...)
}

func FuzzSnapshot(f *testing.F) {
	var seeds []string
	for _, content := range snapshots(f) {
		seeds = append(seeds, content)
	}
	fuzzReader(f, "\x80\x04", seeds...)
}

func FuzzProfiler(f *testing.F) {
	fuzzReader(f, `{"`, midRunProfile, profile(memory(1, `"Bytes": 10`), memory(2, `"Bytes": -20`)))
}

func FuzzRMM(f *testing.F) {
	fuzzReader(f, rmmHeader, rmmRows, `"1","1:00:00,5","free","0xA","1.0",""`)
}

// FuzzAnyFile covers what comes before the readers: gzip, encodings and the choice of format.
func FuzzAnyFile(f *testing.F) {
	fuzzReader(f, "", gzipped(rmmRows), asUTF16("\ufeffalloc a 1", false), "Action;Pointer;Size\nfree;1;1", "[{}]", "(dp0\n.")
}
