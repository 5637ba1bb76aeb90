package scaffold

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestNameSuitsEveryToolchain(t *testing.T) {
	for dir, want := range map[string]string{
		"chunky/": "chunky", "a/My Policy (2)": "my-policy-2", `say"hi\`: "say-hi", "night_shift": "night_shift",
		"缓存": "policy", "/": "policy", ".": "scaffold", strings.Repeat("n", 200): strings.Repeat("n", 64),
	} {
		if got := Name(dir); got != want {
			t.Errorf("Name(%q) = %q, want %q", dir, got, want)
		}
	}
}

func TestNewLeavesTheUsersFilesAlone(t *testing.T) {
	dir := t.TempDir()
	if err := (files{".gitignore": []byte("mine"), ".git/HEAD": nil}).write(dir); err != nil {
		t.Fatal(err)
	}
	written, err := New(dir, C, ForPool)
	if err != nil || slices.Contains(written, ".gitignore") {
		t.Fatalf("wrote %v, %v", written, err)
	}
	if kept, _ := os.ReadFile(filepath.Join(dir, ".gitignore")); string(kept) != "mine" {
		t.Errorf(".gitignore became %q", kept)
	}
	for _, taken := range []string{dir, filepath.Join(dir, "policy.c"), ""} {
		var input *InputError
		if _, err := New(taken, Go, ForPool); !errors.As(err, &input) {
			t.Errorf("New(%q): got %v", taken, err)
		}
	}
}

func TestBuildNamesWhatToInstall(t *testing.T) {
	const noTarget, noLinker = "#!/bin/sh\necho /no/such/target\n", "#!/bin/sh\necho wasm-ld\n"
	for _, test := range []struct {
		language Language
		tools    map[string]string
		want     string
	}{
		{Go, nil, "go is not installed: get Go"},
		{Rust, nil, "cargo is not installed: get Rust"},
		{Rust, map[string]string{"cargo": noTarget, "rustc": noTarget}, "target is not installed: run 'rustup target add wasm32-unknown-unknown'"},
		{C, nil, "clang is not installed: install clang and lld"},
		{C, map[string]string{"clang": noLinker}, "wasm-ld, clang's linker for Wasm, is not installed"},
	} {
		dir, bin := filepath.Join(t.TempDir(), "odd [name]"), t.TempDir()
		t.Setenv("PATH", bin)
		for name, script := range test.tools {
			if err := os.WriteFile(filepath.Join(bin, name), []byte(script), 0o700); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := New(dir, test.language, ForPool); err != nil {
			t.Fatal(err)
		}
		var missing *MissingToolError
		if _, err := Build(context.Background(), dir, io.Discard); !errors.As(err, &missing) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}
