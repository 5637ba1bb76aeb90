package wasmguard

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRevisionFollowsTheSources(t *testing.T) {
	files, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	hash := sha256.New()
	for _, file := range files {
		if file == "revision.go" || strings.HasSuffix(file, "_test.go") {
			continue
		}
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		hash.Write(source)
	}
	if want := fmt.Sprintf("%.8x", hash.Sum(nil)); Revision != want {
		t.Errorf("the rewriter changed, so cached modules are stale: set Revision to %q", want)
	}
}
