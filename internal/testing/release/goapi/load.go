package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A checkout is a module's packages and all that they import, type-checked.
type checkout struct {
	module   string
	packages map[string]*types.Package
	public   []*types.Package // each after those that it imports
}

// A listedPackage is what `go list` says of a package.
type listedPackage struct {
	ImportPath, Name, Dir string
	GoFiles, CgoFiles     []string
	ImportMap             map[string]string
	DepOnly               bool
	Module                struct{ Path string }
}

type importerFunc func(path string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

// load reads declarations alone. go/packages would run cgo, which for gorgonia needs CUDA's headers.
func load(dir string) (*checkout, error) {
	list := exec.Command("go", "list", "-deps", "-json", "-buildvcs=false", "-tags=gorgonia", "./...")
	list.Dir, list.Stderr, list.Env = dir, os.Stderr, append(os.Environ(), "CGO_ENABLED=1")
	output, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("go list in %s: %w", dir, err)
	}
	c := &checkout{packages: map[string]*types.Package{"unsafe": types.Unsafe}}
	fset := token.NewFileSet()
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var listed listedPackage
		if err := decoder.Decode(&listed); err != nil {
			return nil, err
		}
		if err := c.add(fset, listed); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *checkout) add(fset *token.FileSet, listed listedPackage) error {
	names := slices.Concat(listed.GoFiles, listed.CgoFiles)
	if listed.ImportPath == "unsafe" || listed.Name == "main" || len(names) == 0 {
		return nil
	}
	var files []*ast.File
	for _, name := range names {
		file, err := parser.ParseFile(fset, filepath.Join(listed.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	config := types.Config{
		IgnoreFuncBodies: true,
		FakeImportC:      true,
		Error:            func(error) {}, // C's types are unknown; one in the API makes its outline fail
		Importer: importerFunc(func(path string) (*types.Package, error) {
			if vendored, found := listed.ImportMap[path]; found {
				path = vendored
			}
			return c.imported(path)
		}),
	}
	checked, _ := config.Check(listed.ImportPath, fset, files, nil)
	c.packages[listed.ImportPath] = checked
	if !listed.DepOnly {
		c.module = listed.Module.Path
		if !c.isInternal(checked) {
			c.public = append(c.public, checked)
		}
	}
	return nil
}

func (c *checkout) imported(path string) (*types.Package, error) {
	if found := c.packages[path]; found != nil {
		return found, nil
	}
	return nil, fmt.Errorf("the module no longer imports %s", path)
}

func (c *checkout) owns(path string) bool { return strings.HasPrefix(path+"/", c.module+"/") }

func (c *checkout) isInternal(p *types.Package) bool {
	return c.owns(p.Path()) && strings.Contains(strings.TrimPrefix(p.Path(), c.module)+"/", "/internal/")
}
