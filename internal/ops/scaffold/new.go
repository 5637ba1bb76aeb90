package scaffold

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/gpupolicy/gpupolicy/sdk"
)

// A Kind says whom a policy advises.
type Kind string

// The kinds, as their folders of templates are called.
const (
	ForPool    Kind = "pool"
	ForArbiter Kind = "arbiter"
)

// The templates are filed by kind, or "any", and then by language, or "common".
// Each ends in .tmpl, so that Go's tools pass over the Go ones.
//
//go:embed all:templates
var templates embed.FS

// sdkFolder is where a project keeps its copy of the SDK.
const sdkFolder = "sdk"

// goSDKModule makes the copied Go SDK a module of its own. go:wasmexport came with Go 1.24.
const goSDKModule = "module github.com/gpupolicy/gpupolicy/sdk\n\ngo 1.24\n"

// files are contents by slash-separated path.
type files map[string][]byte

// New writes a working policy into dir, with a scenario, a README and a copy of
// the SDK. It overwrites nothing. It returns the files other than the SDK's.
func New(dir string, language Language, kind Kind) ([]string, error) {
	if err := checkVacant(dir); err != nil {
		return nil, err
	}
	project, err := render(Name(dir), language, kind)
	if err != nil {
		return nil, err
	}
	// A fresh repository often has these already, and they are the user's.
	maps.DeleteFunc(project, func(name string, _ []byte) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	})
	own := slices.Sorted(maps.Keys(project))
	carried, err := sdkFiles(language)
	if err != nil {
		return nil, err
	}
	for name, content := range carried {
		project[path.Join(sdkFolder, name)] = content
	}
	return own, project.write(dir)
}

// checkVacant allows hidden files, so that a policy can start in a new repository.
func checkVacant(dir string) error {
	if dir == "" {
		return inputErrorf("the folder's name is empty")
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return inputErrorf("%s cannot be the folder of a new policy: %v", dir, errors.Unwrap(err))
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			return inputErrorf("%s already holds %s: give a new or empty folder", dir, entry.Name())
		}
	}
	return nil
}

func render(name string, language Language, kind Kind) (files, error) {
	project := files{}
	values := map[string]string{"Name": name, "Language": string(language), "Kind": string(kind)}
	for _, folder := range []string{
		"any/common", path.Join("any", string(language)), path.Join(string(kind), "common"), path.Join(string(kind), string(language)),
	} {
		found, err := readTree(templates, path.Join("templates", folder))
		if err != nil {
			return nil, err
		}
		for file, text := range found {
			parsed, err := template.New(file).Parse(string(text))
			if err != nil {
				return nil, err
			}
			var content bytes.Buffer
			if err := parsed.Execute(&content, values); err != nil {
				return nil, err
			}
			project[strings.TrimSuffix(file, ".tmpl")] = content.Bytes()
		}
	}
	return project, nil
}

// sdkFiles is one language's SDK, standing alone.
func sdkFiles(language Language) (files, error) {
	if language != Go {
		return readTree(sdk.Sources(), string(language))
	}
	found, err := readTree(sdk.Sources(), ".")
	maps.DeleteFunc(found, func(name string, _ []byte) bool {
		return path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || name == "sources.go"
	})
	found["go.mod"] = []byte(goSDKModule)
	return found, err
}

func readTree(tree fs.FS, root string) (files, error) {
	found := files{}
	return found, fs.WalkDir(tree, root, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[strings.TrimPrefix(name, root+"/")], err = fs.ReadFile(tree, name)
		}
		return err
	})
}

func (f files) write(dir string) error {
	for name, content := range f {
		file := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(file), 0o777)
		if err == nil {
			err = os.WriteFile(file, content, 0o666)
		}
		if err != nil {
			return fmt.Errorf("cannot write the project: %w", err)
		}
	}
	return nil
}
