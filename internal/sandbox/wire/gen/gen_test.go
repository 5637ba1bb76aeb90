package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const root = "../../../.."

func TestGeneratedFilesAreFresh(t *testing.T) {
	files, err := generate(root)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(root, name)); err != nil || string(got) != want {
			t.Errorf("%s is stale: run go generate ./internal/sandbox/wire", name)
		}
	}
}

// layout has a line for every fact that a built module relies on.
func layout(a *abi) []string {
	var facts []string
	for _, r := range a.records {
		for _, f := range r.fields {
			facts = append(facts, fmt.Sprintf("%s.%s at %d: %s", r.name, f.name, f.offset, wireType(a, f)))
		}
	}
	for _, e := range a.enums {
		for _, c := range e.values {
			facts = append(facts, fmt.Sprintf("%s %s = %d", e.name, c.name, c.value))
		}
	}
	for _, c := range a.limits {
		facts = append(facts, fmt.Sprintf("%s = %d", c.name, c.value))
	}
	return facts
}

func TestTheLayoutOnlyGrows(t *testing.T) {
	a, err := load("..")
	if err != nil {
		t.Fatal(err)
	}
	// A released list is never edited. What is added to the ABI gets a list beside it.
	lists, _ := filepath.Glob("testdata/abi1*.txt")
	promised := map[string]bool{}
	for _, list := range lists {
		text, err := os.ReadFile(list)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			promised[strings.TrimSpace(line)] = true
		}
	}
	for _, fact := range layout(a) {
		if !promised[fact] {
			t.Errorf("add to a new testdata/abi1-NAME.txt: %s", fact)
		}
		delete(promised, fact)
	}
	for fact := range promised {
		t.Errorf("built modules rely on this, and it no longer holds: %s", fact)
	}
}

func TestADescriptionThatCannotBeEncodedIsRefused(t *testing.T) {
	const last = "\tReplan bool\n"
	for added, want := range map[string]string{
		"// X.\nX int":                      "type int has no wire form",
		"X uint64":                          "under a comment",
		"// X.\nX []Growth":                 "no constant MaxGrowths",
		"// X.\nX Growth":                   "only in a list",
		"}\ntype X struct {\n// Y.\nY bool": "X is part of no call",
	} {
		dir := t.TempDir()
		for _, name := range described {
			text, err := os.ReadFile(filepath.Join("..", name))
			if err == nil {
				err = os.WriteFile(filepath.Join(dir, name), []byte(strings.Replace(string(text), last, last+added+"\n", 1)), 0o600)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		if _, err := load(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %q: got %v, want %q", added, err, want)
		}
	}
}
