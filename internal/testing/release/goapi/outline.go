package main

import (
	"fmt"
	"go/format"
	"go/types"
	"maps"
	"slices"
	"strings"

	"golang.org/x/tools/txtar"
)

// outlines has one file for each public package, named by its import path.
func (c *checkout) outlines() *txtar.Archive {
	archive := &txtar.Archive{Comment: []byte("The exported declarations of each public package, written by goapi.\n")}
	names := c.publicNames()
	for _, p := range c.public {
		o := outline{checkout: c, pkg: p, publicNames: names, imports: map[string]string{}}
		archive.Files = append(archive.Files, txtar.File{Name: p.Path(), Data: o.source()})
	}
	return archive
}

// publicNames gives each of the module's types the first exported name that it has outside internal/.
func (c *checkout) publicNames() map[*types.TypeName]*types.TypeName {
	names := map[*types.TypeName]*types.TypeName{}
	for _, p := range c.public {
		for _, object := range exported(p) {
			name, isType := object.(*types.TypeName)
			named, isNamed := types.Unalias(object.Type()).(*types.Named)
			if !isType || !isNamed || named.TypeArgs() != nil {
				continue
			}
			defined := named.Obj()
			if name == defined || names[defined] == nil && defined.Pkg() != nil && c.isInternal(defined.Pkg()) {
				names[defined] = name
			}
		}
	}
	return names
}

func exported(p *types.Package) (objects []types.Object) {
	for _, name := range p.Scope().Names() {
		if object := p.Scope().Lookup(name); object.Exported() {
			objects = append(objects, object)
		}
	}
	return objects
}

// An outline is the source of one package's API, as it is being written.
type outline struct {
	checkout    *checkout
	pkg         *types.Package
	publicNames map[*types.TypeName]*types.TypeName

	imports  map[string]string // from path to name
	nameless []*types.Named    // types that the API hands out, but has no exported name for
	body     strings.Builder
}

func (o *outline) source() []byte {
	for _, object := range exported(o.pkg) {
		o.declare(object)
	}
	for i := 0; i < len(o.nameless); i++ { // defining one may bring up more
		named := o.nameless[i]
		if name := o.spell(named); types.IsInterface(named) && o.checkout.isInternal(named.Obj().Pkg()) {
			o.line("type %s struct{} // internal, and not promised", name)
		} else {
			o.define(o.nameOf(named), named)
		}
	}
	source := fmt.Appendf(nil, "package %s\n\n", o.pkg.Name())
	for _, path := range slices.Sorted(maps.Keys(o.imports)) {
		source = fmt.Appendf(source, "import %s %q\n", o.imports[path], path)
	}
	source = fmt.Appendf(source, "\n%s", &o.body)
	if formatted, err := format.Source(source); err == nil { // else the check says what is wrong
		return formatted
	}
	return source
}

func (o *outline) line(format string, args ...any) { fmt.Fprintf(&o.body, format+"\n", args...) }

func (o *outline) declare(object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		typeName := o.spell(object.Type())
		if strings.HasPrefix(typeName, "untyped ") {
			typeName = ""
		}
		o.line("const %s %s = %s", object.Name(), typeName, literal(object.Val()))
	case *types.Var:
		o.line("var %s %s", object.Name(), o.spell(object.Type()))
	case *types.Func:
		signature := object.Signature()
		o.line("func %s%s%s", object.Name(), o.typeParameters(signature.TypeParams()), o.signature(signature))
	case *types.TypeName:
		if named, ok := types.Unalias(object.Type()).(*types.Named); ok && o.publicNames[named.Obj()] == object {
			o.define(object.Name(), named)
		} else {
			o.line("type %s = %s", object.Name(), o.spell(object.Type()))
		}
	}
}

func (o *outline) define(name string, named *types.Named) {
	o.line("type %s%s %s", name, o.typeParameters(named.TypeParams()), o.spell(named.Underlying()))
	onValue := types.NewMethodSet(named)
	for selection := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		method := selection.Obj().(*types.Func)
		if !method.Exported() {
			continue
		}
		receiver := name + bracketed(mapped(method.Signature().RecvTypeParams().TypeParams(), (*types.TypeParam).String))
		if onValue.Lookup(nil, method.Name()) == nil {
			receiver = "*" + receiver
		}
		o.line("func (%s) %s%s", receiver, method.Name(), o.signature(method.Signature()))
	}
}

// nameOf is what this outline calls a defined type.
func (o *outline) nameOf(named *types.Named) string {
	name := named.Obj()
	if public := o.publicNames[name]; public != nil {
		name = public
	} else if name.Pkg() != nil && o.checkout.owns(name.Pkg().Path()) {
		if !slices.Contains(o.nameless, named.Origin()) {
			o.nameless = append(o.nameless, named.Origin())
		}
		return name.Pkg().Name() + "_" + name.Name()
	}
	if name.Pkg() == nil || name.Pkg() == o.pkg {
		return name.Name()
	}
	o.imports[name.Pkg().Path()] = name.Pkg().Name()
	return name.Pkg().Name() + "." + name.Name()
}
