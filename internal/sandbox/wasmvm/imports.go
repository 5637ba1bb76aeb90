package wasmvm

import (
	"context"
	"fmt"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// ABIModule is where a guest imports log from.
const ABIModule = "gpupolicy_v1"

// The fuel of a call to an import, and of each byte of the guest's memory that the import reads or writes.
const (
	importCallCost = 500
	importByteCost = 8
)

// An importedFunction takes its parameters from stack, and leaves its result at stack[0].
type importedFunction struct {
	params, results string // 'i' for each i32, 'I' for each i64
	run             func(m *Machine, stack []uint64)
}

var importable = map[string]map[string]importedFunction{
	ABIModule:  {"log": {"iii", "", (*Machine).importedLog}},
	wasiModule: wasiFunctions,
}

func (f importedFunction) signature() wasmguard.Signature {
	codes := strings.NewReplacer("i", "\x7f", "I", "\x7e")
	return wasmguard.Signature{Params: []byte(codes.Replace(f.params)), Results: []byte(codes.Replace(f.results))}
}

// CheckImport says why the sandbox cannot provide an import, if it cannot.
func CheckImport(wanted wasmguard.Import) error {
	name := wanted.Module + "." + wanted.Name
	provided, known := importable[wanted.Module][wanted.Name]
	if !known {
		return fmt.Errorf("it imports %.128q, which is unknown: a policy may import only %s.log and WASI preview 1", name, ABIModule)
	}
	if want := provided.signature().String(); wanted.Signature.String() != want {
		return fmt.Errorf("it imports %s as %s, but that is %s", name, wanted.Signature, want)
	}
	return nil
}

// provideImports defines just the functions that a module imports, since each has to be compiled.
func provideImports(ctx context.Context, runtime wazero.Runtime, guest wazero.CompiledModule) error {
	builders := map[string]wazero.HostModuleBuilder{}
	for _, imported := range guest.ImportedFunctions() {
		module, name, _ := imported.Import()
		function, known := importable[module][name]
		call := func(ctx context.Context, _ api.Module, stack []uint64) {
			m := ctx.Value(machineKey{}).(*Machine)
			m.charge(importCallCost)
			function.run(m, stack)
		}
		if module == wasmguard.MeterModule {
			call = func(ctx context.Context, caller api.Module, _ []uint64) {
				ctx.Value(machineKey{}).(*Machine).refuel(caller)
			}
		} else if !known {
			continue // instantiation will fail, and say so
		}
		if builders[module] == nil {
			builders[module] = runtime.NewHostModuleBuilder(module)
		}
		s := function.signature()
		builders[module].NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(call), s.Params, s.Results).Export(name)
	}
	for _, builder := range builders {
		if _, err := builder.Instantiate(ctx); err != nil {
			return err
		}
	}
	return nil
}

// view charges for a range of the guest's memory and returns it. The upper half of an i32 on the stack is noise.
func (m *Machine) view(at, length uint64) []byte {
	at = uint64(uint32(at))
	if at+length > uint64(len(m.memory.bytes)) {
		stop("it gave the host %d bytes at %#x, which lie outside its memory", length, at)
	}
	m.charge(importByteCost * int64(length))
	return m.memory.bytes[at : at+length]
}

func i32(value uint64) uint64 { return uint64(uint32(value)) }

func (m *Machine) importedLog(stack []uint64) {
	levels := [...]hclog.Level{
		wire.LevelDebug: hclog.Debug, wire.LevelInfo: hclog.Info, wire.LevelWarn: hclog.Warn, wire.LevelError: hclog.Error,
	}
	m.logLine(levels[min(i32(stack[0]), uint64(wire.LevelError))], m.view(stack[1], i32(stack[2])))
}
