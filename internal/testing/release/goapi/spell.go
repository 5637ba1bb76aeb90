package main

import (
	"fmt"
	"go/constant"
	"go/types"
	"iter"
	"strings"
)

// spell is types.TypeString, but with each defined type under its public name, and nothing unexported.
func (o *outline) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return o.nameOf(t) + bracketed(mapped(t.TypeArgs().Types(), o.spell))
	case *types.Pointer:
		return "*" + o.spell(t.Elem())
	case *types.Slice:
		return "[]" + o.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), o.spell(t.Elem()))
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", o.spell(t.Key()), o.spell(t.Elem()))
	case *types.Chan:
		arrows := map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}
		return arrows[t.Dir()] + o.spell(t.Elem())
	case *types.Signature:
		return "func" + o.signature(t)
	case *types.Struct:
		return "struct" + braced(o.fields(t))
	case *types.Interface:
		if t.IsMethodSet() {
			return "interface" + braced(o.methods(t))
		}
	case *types.Basic:
		if t.Kind() == types.UnsafePointer {
			o.imports["unsafe"] = "unsafe"
		}
	}
	return types.Unalias(t).String()
}

func (o *outline) fields(s *types.Struct) (lines []string) {
	hiddenAndIncomparable := false
	for field := range s.Fields() {
		switch {
		case field.Embedded():
			lines = append(lines, o.spell(field.Type()))
		case field.Exported():
			lines = append(lines, field.Name()+" "+o.spell(field.Type()))
		case !types.Comparable(field.Type()):
			hiddenAndIncomparable = true
		}
	}
	if hiddenAndIncomparable {
		lines = append(lines, "incomparable func()")
	}
	return lines
}

func (o *outline) methods(i *types.Interface) []string {
	return mapped(i.Methods(), func(method *types.Func) string {
		if !method.Exported() {
			return method.Name() + "()" // all that counts is that users cannot implement it
		}
		return method.Name() + o.signature(method.Signature())
	})
}

func (o *outline) signature(s *types.Signature) string {
	typeOf := func(v *types.Var) string { return o.spell(v.Type()) }
	parameters, results := mapped(s.Params().Variables(), typeOf), mapped(s.Results().Variables(), typeOf)
	if last := len(parameters) - 1; s.Variadic() {
		parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
	}
	return fmt.Sprintf("(%s) (%s)", strings.Join(parameters, ", "), strings.Join(results, ", "))
}

func (o *outline) typeParameters(list *types.TypeParamList) string {
	return bracketed(mapped(list.TypeParams(), func(p *types.TypeParam) string { return p.String() + " " + o.spell(p.Constraint()) }))
}

func literal(value constant.Value) string {
	if value.Kind() == constant.Float { // its exact form is a fraction, which Go would divide as whole numbers
		return fmt.Sprintf("%s.0 / %s", constant.Num(value).ExactString(), constant.Denom(value).ExactString())
	}
	return value.ExactString()
}

func mapped[T any](items iter.Seq[T], text func(T) string) (texts []string) {
	for item := range items {
		texts = append(texts, text(item))
	}
	return texts
}

func bracketed(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func braced(lines []string) string {
	if len(lines) == 0 {
		return "{}"
	}
	return "{\n" + strings.Join(lines, "\n") + "\n}"
}
