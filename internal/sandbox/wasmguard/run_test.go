package wasmguard_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
)

const (
	pageBytes = 64 << 10

	typeV128      = 0x7b
	typeFuncRef   = 0x70
	typeExternRef = 0x6f
)

var (
	errOutOfFuel = errors.New("out of fuel")
	errTooDeep   = errors.New("too deep")
)

// A testSandbox runs one module on plain wazero, metered or not, and notes all that the module does.
type testSandbox struct {
	runtime  wazero.Runtime
	compiled wazero.CompiledModule
	module   api.Module

	budget, burnt int64
	longestSlice  int64
	stopped       error
	events        []string
}

func newTestSandbox(file []byte, budget int64) (h *testSandbox, err error) {
	config := wazero.NewRuntimeConfig().WithMemoryLimitPages(wasmguard.MaxMemoryBytes / pageBytes)
	h = &testSandbox{runtime: wazero.NewRuntimeWithConfig(context.Background(), config), budget: budget}
	defer func() {
		if cause := recover(); cause != nil { // as package wasmvm does
			err = fmt.Errorf("wazero panicked: %v", cause)
		}
	}()
	h.compiled, err = h.runtime.CompileModule(context.Background(), file)
	return h, err
}

func (h *testSandbox) close() { _ = h.runtime.Close(context.Background()) }

func (h *testSandbox) note(format string, args ...any) {
	h.events = append(h.events, fmt.Sprintf(format, args...))
}

// start gives each import a stand-in that returns zeros, and instantiates the module.
func (h *testSandbox) start() error {
	ctx := context.Background()
	builders := map[string]wazero.HostModuleBuilder{}
	for _, imported := range h.compiled.ImportedFunctions() {
		module, name, _ := imported.Import()
		call := func(_ context.Context, caller api.Module, stack []uint64) {
			if module == wasmguard.MeterModule {
				h.refuel(caller)
				return
			}
			if len(h.events) < 1000 {
				h.note("called %s.%s%v", module, name, visible(imported.ParamTypes(), stack))
			}
			clear(stack)
		}
		if builders[module] == nil {
			builders[module] = h.runtime.NewHostModuleBuilder(module)
		}
		builders[module].NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(call), imported.ParamTypes(), imported.ResultTypes()).Export(name)
	}
	for _, builder := range builders {
		if _, err := builder.Instantiate(ctx); err != nil {
			return err
		}
	}
	var err error
	h.module, err = h.runtime.InstantiateModule(ctx, h.compiled, wazero.NewModuleConfig().WithName("").WithStartFunctions())
	return err
}

func (h *testSandbox) refuel(module api.Module) {
	h.drain(module)
	if h.burnt > h.budget {
		h.stopped = errOutOfFuel
	}
	if int32(module.ExportedGlobal(wasmguard.DepthGlobal).Get()) < 0 {
		h.stopped = errTooDeep
	}
	if h.stopped != nil {
		panic(h.stopped)
	}
}

// drain counts what was burnt of the slice, and sets a new one.
func (h *testSandbox) drain(module api.Module) {
	fuel := module.ExportedGlobal(wasmguard.FuelGlobal).(api.MutableGlobal)
	slice := wasmguard.Slice - int64(int32(fuel.Get()))
	h.burnt, h.longestSlice = h.burnt+slice, max(h.longestSlice, slice)
	fuel.Set(wasmguard.Slice)
}

// call passes argument for each number, and null for each reference.
func (h *testSandbox) call(name string, argument uint64) ([]uint64, error) {
	function := h.module.ExportedFunction(name)
	var params []uint64
	for _, t := range function.Definition().ParamTypes() {
		switch t {
		case typeFuncRef, typeExternRef:
			params = append(params, 0)
		case typeV128:
			params = append(params, argument, argument)
		default:
			params = append(params, argument)
		}
	}
	results, err := function.Call(context.Background(), params...)
	if depth, metered := h.module.ExportedGlobal(wasmguard.DepthGlobal).(api.MutableGlobal); metered {
		h.drain(h.module)
		if err == nil && depth.Get() != wasmguard.MaxDepth {
			h.note("%s left the depth at %d", name, depth.Get())
		}
		depth.Set(wasmguard.MaxDepth)
	}
	if err != nil {
		return nil, err
	}
	return visible(function.Definition().ResultTypes(), results), nil
}

// visible drops what may differ between two runs: addresses, and the upper half of a 32-bit value.
func visible(types []api.ValueType, stack []uint64) (values []uint64) {
	for _, t := range types {
		switch t {
		case api.ValueTypeI32, api.ValueTypeF32:
			values = append(values, uint64(uint32(stack[0])))
		case typeFuncRef:
			values = append(values, min(stack[0], 1))
		case typeV128:
			values, stack = append(values, stack[:2]...), stack[1:]
		default:
			values = append(values, stack[0])
		}
		stack = stack[1:]
	}
	return values
}

// exercise starts the module and calls its exports in order, until one is stopped or the most calls are made.
func (h *testSandbox) exercise(m *wasmguard.Module, names []string, most int) (calls int) {
	if err := h.start(); err != nil {
		h.note("did not start")
		return 0
	}
	for _, name := range names {
		for _, argument := range []uint64{0, 3} {
			if calls == most {
				return calls
			}
			before := len(h.events)
			switch m.Exports[name].Kind {
			case wasmguard.Function:
				results, err := h.call(name, argument)
				trap, _, _ := strings.Cut(fmt.Sprint(err), "\n")
				h.note("%s(%d) = %v, %s, memory %x", name, argument, results, trap, h.memorySum())
			case wasmguard.Global:
				global := h.module.ExportedGlobal(name)
				h.note("%s is %v", name, visible([]api.ValueType{global.Type()}, []uint64{global.Get(), 0}))
			default:
			}
			if h.stopped != nil {
				h.events = h.events[:before]
				return calls
			}
			calls++
		}
	}
	return calls
}

func (h *testSandbox) memorySum() uint32 {
	for name := range h.compiled.ExportedMemories() {
		memory := h.module.ExportedMemory(name)
		bytes, _ := memory.Read(0, min(memory.Size(), 2*pageBytes))
		return crc32.ChecksumIEEE(bytes) + memory.Size()
	}
	return 0
}
