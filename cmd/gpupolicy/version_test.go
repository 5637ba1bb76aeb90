package main

import (
	"os"
	"strings"
	"testing"
)

func TestThePackagesAreOfOneRelease(t *testing.T) {
	for _, file := range []string{"../../pyproject.toml", "../../sdk/rust/Cargo.toml"} {
		if text, err := os.ReadFile(file); err != nil || !strings.Contains(string(text), "\nversion = \""+release+"\"\n") {
			t.Errorf("%s does not say version %s (%v)", file, release, err)
		}
	}
}
