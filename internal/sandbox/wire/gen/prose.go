package main

import (
	"regexp"
	"slices"
	"strings"
)

// A dialect spells the description's Go names in another language.
type dialect struct {
	typeName func(name string) string
	field    func(name string) string
	value    func(*enum, constant) string
}

var capitalised = regexp.MustCompile(`\b[A-Z]\w+`)

// prose respells the names in a doc comment. A name shared by a field and a type
// means the field only if in, the record being documented, has that field.
func (d dialect) prose(a *abi, in *record, doc string) string {
	return capitalised.ReplaceAllStringFunc(doc, func(word string) string {
		if name := d.spell(a, in, word); name != "" {
			return "`" + name + "`"
		}
		return word
	})
}

func (d dialect) spell(a *abi, in *record, word string) string {
	holds := func(r *record) bool {
		return slices.ContainsFunc(r.fields, func(f *field) bool { return f.name == word })
	}
	if in != nil && holds(in) {
		return d.field(word)
	}
	for _, e := range a.enums {
		for _, c := range e.values {
			if c.name == word {
				return d.value(e, c)
			}
		}
	}
	if a.record(word) != nil || a.enum(word) != nil {
		return d.typeName(word)
	}
	if slices.ContainsFunc(a.records, holds) {
		return d.field(word)
	}
	return ""
}

// shortName drops a first word that repeats the type's name: PlaceHost of Placement is Host.
func shortName(e *enum, c constant) string {
	first, _, _ := strings.Cut(snake(c.name), "_")
	if strings.HasPrefix(snake(e.name), first) {
		return c.name[len(first):]
	}
	return c.name
}
