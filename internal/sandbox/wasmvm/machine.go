// Package wasmvm compiles and runs modules that package wasmguard has admitted.
// It supplies the fuel that metered code spends, and every function that a guest can import.
package wasmvm

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
)

// A Machine is one instance of a Program, for one goroutine at a time.
// After a *Trap its state is unknown: close it.
type Machine struct {
	ctx     context.Context // carries the Machine to the imported functions
	program *Program
	module  api.Module
	memory  linearMemory
	stack   [2]uint64

	tank
	console
	clock   uint64
	entropy *rand.ChaCha8
}

type machineKey struct{}

// Start makes an instance and runs its start section. The error is a *Trap if the module is to blame.
func (p *Program) Start(log *Log) (*Machine, error) {
	// Map the largest memory at once: untouched pages cost nothing, growth never copies, and it stays off the Go heap.
	mapping, err := unix.Mmap(-1, 0, wasmguard.MaxMemoryBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("cannot map a policy's memory: %w", err)
	}
	m := &Machine{program: p, memory: linearMemory{mapping[:0]}, console: console{log: log}, entropy: rand.NewChaCha8([32]byte{})}
	m.ctx = context.WithValue(context.Background(), machineKey{}, m)
	m.fill()
	if err := m.finish(m.instantiate()); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Machine) instantiate() (err error) {
	defer recoverAs(&err)
	defer guest.HoldSignals().Release()
	ctx := experimental.WithMemoryAllocator(m.ctx, &m.memory)
	module, err := m.program.runtime.InstantiateModule(ctx, m.program.module, wazero.NewModuleConfig().WithName("").WithStartFunctions())
	if err == nil {
		m.module = module
		m.connect(module)
	}
	return err
}

// Function finds an export, or returns nil.
func (m *Machine) Function(name string) api.Function { return m.module.ExportedFunction(name) }

// Call runs a function of at most two i32 parameters and one i32 result, on a full tank.
func (m *Machine) Call(function api.Function, first, second uint32) (uint32, error) {
	m.fill()
	m.stack = [2]uint64{uint64(first), uint64(second)}
	signals := guest.HoldSignals()
	err := function.CallWithStack(m.ctx, m.stack[:])
	signals.Release()
	return uint32(m.stack[0]), m.finish(err)
}

func (m *Machine) finish(err error) error {
	m.stopClock()
	if err != nil {
		return newTrap(err, m.takeLastWords())
	}
	m.flush()
	return nil
}

// Memory is the guest's memory at its present size. It never moves, and is gone after Close.
func (m *Machine) Memory() []byte { return m.memory.bytes }

// Close gives the memory back. It must be called once.
func (m *Machine) Close() error {
	if m.module != nil {
		_ = m.module.Close(m.ctx) // it holds no file that could fail to close
	}
	mapping := m.memory.bytes[:cap(m.memory.bytes)]
	m.memory.bytes = nil
	return unix.Munmap(mapping)
}

// A linearMemory lends wazero the start of a mapping that the Machine owns.
type linearMemory struct{ bytes []byte }

func (l *linearMemory) Allocate(_, _ uint64) experimental.LinearMemory { return l }
func (l *linearMemory) Free()                                          {}

func (l *linearMemory) Reallocate(size uint64) []byte {
	if size > uint64(cap(l.bytes)) {
		return nil
	}
	l.bytes = l.bytes[:size]
	return l.bytes
}
