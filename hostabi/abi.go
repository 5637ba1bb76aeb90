package hostabi

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmvm"
)

const (
	abiVersion   = 1
	exportPrefix = "gpupolicy_"
	marker       = exportPrefix + "abi_v1"
	hookShape    = "(i32, i32) -> i32"
)

// exportShapes is every function that the sandbox knows of, with its signature.
var exportShapes = map[string]string{
	"_initialize":         "()",
	marker:                "()",
	"gpupolicy_buffer":    "(i32) -> i32",
	"gpupolicy_describe":  hookShape,
	"gpupolicy_init":      hookShape,
	"gpupolicy_reserve":   hookShape,
	"gpupolicy_grow":      hookShape,
	"gpupolicy_evict":     hookShape,
	"gpupolicy_oom_retry": hookShape,
	"gpupolicy_tick":      hookShape,
	"gpupolicy_arbitrate": hookShape,
}

// versioned matches the marker and the import module of any ABI.
var versioned = regexp.MustCompile(`^gpupolicy_(?:abi_)?v([1-9][0-9]{0,8})$`)

// checkABI checks a module's imports and exports against ABI 1.
func checkABI(module *wasmguard.Module) error {
	exports := slices.Sorted(maps.Keys(module.Exports))
	if _, marked := module.Exports[marker]; !marked {
		if i := slices.IndexFunc(exports, versioned.MatchString); i >= 0 {
			return newerABI(exports[i])
		}
		return fmt.Errorf("it does not export %s, so it is not a policy: start one with gpupolicy new", marker)
	}
	for _, imported := range module.Imports {
		if imported.Module != wasmvm.ABIModule && versioned.MatchString(imported.Module) {
			return newerABI(imported.Module)
		}
		if err := wasmvm.CheckImport(imported); err != nil {
			return err
		}
	}
	if module.Exports["memory"].Kind != wasmguard.Memory {
		return errors.New(`it does not export its memory as "memory"`)
	}
	for _, name := range []string{"gpupolicy_buffer", "gpupolicy_init"} {
		if _, found := module.Exports[name]; !found {
			return fmt.Errorf("it does not export %s, which every policy needs", name)
		}
	}
	for _, name := range exports {
		switch export, want := module.Exports[name], exportShapes[name]; {
		case want == "":
		case export.Kind != wasmguard.Function:
			return fmt.Errorf("its export %s is not a function", name)
		case export.Signature.String() != want:
			return fmt.Errorf("it exports %s as %s, but that must be %s", name, export.Signature, want)
		}
	}
	return nil
}

func newerABI(name string) error {
	return fmt.Errorf("it is built for ABI %s, and this host speaks ABI %d: upgrade gpupolicy, or build the policy with this version",
		versioned.FindStringSubmatch(name)[1], abiVersion)
}

// unknownHooks lists the exports that look like hooks but are not: misspelt, or from a later gpupolicy.
func unknownHooks(module *wasmguard.Module) []string {
	var names []string
	for name, export := range module.Exports {
		if strings.HasPrefix(name, exportPrefix) && exportShapes[name] == "" && export.Signature.String() == hookShape {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
