package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/txtar"
)

// allowed is a new method of the three interfaces that docs/compatibility.md says may gain some.
var allowed = regexp.MustCompile(`^\S+/engine: (Driver|Device|Policy)\.\w+: added$`)

// breaks lists the changes that a program written against the released outlines could trip on.
func (c *checkout) breaks(released *txtar.Archive) ([]string, error) {
	if len(released.Files) == 0 {
		return nil, errors.New("the release has no packages")
	}
	before, err := c.typeCheck(released)
	if err != nil {
		return nil, fmt.Errorf("the release's outlines: %w", err)
	}
	after, err := c.typeCheck(c.outlines())
	if err != nil {
		return nil, fmt.Errorf("the checkout's outlines: %w", err)
	}
	var found []string
	for path, old := range before {
		if after[path] == nil {
			found = append(found, path+": removed")
			continue
		}
		for _, change := range apidiff.Changes(old, after[path]).Changes {
			if !change.Compatible {
				found = append(found, path+": "+strings.TrimSpace(change.Message))
			}
		}
	}
	slices.Sort(found)
	return slices.DeleteFunc(found, allowed.MatchString), nil
}

// typeCheck takes the module's packages from the outlines, and all others from the checkout.
func (c *checkout) typeCheck(outlines *txtar.Archive) (map[string]*types.Package, error) {
	checked, fset := map[string]*types.Package{}, token.NewFileSet()
	config := types.Config{IgnoreFuncBodies: true, Importer: importerFunc(func(path string) (*types.Package, error) {
		if own := checked[path]; own != nil {
			return own, nil
		}
		return c.imported(path)
	})}
	for _, outline := range outlines.Files {
		file, err := parser.ParseFile(fset, outline.Name, outline.Data, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		if checked[outline.Name], err = config.Check(outline.Name, fset, []*ast.File{file}, nil); err != nil {
			return nil, err
		}
	}
	return checked, nil
}
