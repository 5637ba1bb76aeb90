package wasmguard

import "strings"

const (
	typeI32       = 0x7f
	typeI64       = 0x7e
	typeV128      = 0x7b
	typeFuncRef   = 0x70
	typeExternRef = 0x6f
	typeFunction  = 0x60
	typeNone      = 0x40
)

var typeNames = map[byte]string{
	typeI32: "i32", typeI64: "i64", 0x7d: "f32", 0x7c: "f64",
	typeV128: "v128", typeFuncRef: "funcref", typeExternRef: "externref",
}

// A Signature is a function's type, in Wasm's own type codes.
type Signature struct{ Params, Results []byte }

// String writes the signature as "(i32, i32) -> i32", or "()" with no result.
func (s Signature) String() string {
	list := func(types []byte) string {
		names := make([]string, len(types))
		for i, t := range types {
			names[i] = typeNames[t]
		}
		return strings.Join(names, ", ")
	}
	text := "(" + list(s.Params) + ")"
	if len(s.Results) > 0 {
		text += " -> " + list(s.Results)
	}
	return text
}

func (s Signature) arity() int { return len(s.Params) + len(s.Results) }

func (r *reader) signature() (s Signature) {
	if r.byte() != typeFunction {
		r.unsupported("a type that is not a function's (garbage collection)")
	}
	r.each(maxParams, "parameters", func() { s.Params = append(s.Params, r.valueType()) })
	r.each(maxResults, "results", func() { s.Results = append(s.Results, r.valueType()) })
	return s
}

func (r *reader) valueType() byte {
	t := r.byte()
	if typeNames[t] == "" {
		r.fail("%#x is not a value type of WebAssembly 2.0", t)
	}
	return t
}

func (r *reader) referenceType() byte {
	t := r.byte()
	if t != typeFuncRef && t != typeExternRef {
		r.fail("%#x is not a reference type of WebAssembly 2.0", t)
	}
	return t
}

// limits reads the bounds of a memory or a table, and appends them with a maximum of at most most.
func (r *reader) limits(out []byte, most int, addressable uint32, what string) []byte {
	flags := r.byte()
	switch {
	case flags&2 != 0:
		r.unsupported("shared memory (threads)")
	case flags > 1:
		r.unsupported("64-bit addresses")
	}
	initial, maximum := r.atMost(most, what), uint32(most)
	if flags == 1 {
		declared := r.u32()
		if declared < initial || declared > addressable {
			r.fail("a maximum of %d %s is impossible, with %d at the start", declared, what, initial)
		}
		maximum = min(maximum, declared)
	}
	return appendU32(appendU32(append(out, 1), initial), maximum)
}
