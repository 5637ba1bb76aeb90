// Package scaffold starts the project of a new policy, and builds one into a module.
package scaffold

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// A Language is one that has an SDK.
type Language string

// The languages, as --lang spells them.
const (
	Go   Language = "go"
	Rust Language = "rust"
	C    Language = "c"
)

// Languages lists them all.
var Languages = []string{string(Go), string(Rust), string(C)}

// An InputError means that an argument is wrong, and not the machine or the policy's code.
type InputError struct{ message string }

func (e *InputError) Error() string { return e.message }

func inputErrorf(format string, args ...any) error {
	return &InputError{fmt.Sprintf(format, args...)}
}

// ParseLanguage reads a language's name, in any case.
func ParseLanguage(text string) (Language, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	for _, known := range Languages {
		if name == known {
			return Language(known), nil
		}
	}
	return "", inputErrorf("there is no SDK for %.64q: choose go, rust or c (the nearest is %s)", text, units.Nearest(name, Languages))
}

// Detect tells the language of the project in dir from its files.
func Detect(dir string) (Language, error) {
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", inputErrorf("%s does not exist: 'gpupolicy new' starts a policy", dir)
	case err != nil:
		return "", inputErrorf("%v", err)
	case !info.IsDir():
		return "", inputErrorf("%s is a file: give the policy's folder, %s", dir, filepath.Dir(dir))
	}
	for _, sign := range []struct {
		pattern  string
		language Language
	}{{"Cargo.toml", Rust}, {"*.go", Go}, {"*.c", C}} {
		if len(filesIn(dir, sign.pattern)) > 0 {
			return sign.language, nil
		}
	}
	return "", inputErrorf("%s holds no policy: it has no Cargo.toml, .go file or .c file", dir)
}

// filesIn matches names only, so that dir itself may hold a glob's special
// characters. It passes over hidden files, such as an editor's.
func filesIn(dir, pattern string) []string {
	names, _ := fs.Glob(os.DirFS(dir), pattern) // fails only for a bad pattern
	var paths []string
	for _, name := range names {
		if !strings.HasPrefix(name, ".") {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// Name is what the policy in dir is called: the folder's name, made fit for every toolchain.
func Name(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	words := strings.FieldsFunc(strings.ToLower(filepath.Base(dir)), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_'
	})
	name := strings.Join(words, "-")
	if name == "" {
		return "policy"
	}
	const longest = 64
	return name[:min(len(name), longest)]
}
