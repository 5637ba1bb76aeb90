// Package gpupolicy is a CUDA allocator whose decisions are made by a sandboxed
// Wasm policy, which can be replaced while the program runs.
//
//	pool, err := gpupolicy.Open(gpupolicy.Options{Policy: "spill"})
//	...
//	defer pool.Close()
//	block, err := pool.Alloc(ctx, gpupolicy.Request{Size: 1 << 30, Tag: "kv-cache"})
package gpupolicy

import (
	"cmp"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/embedding"
	"github.com/gpupolicy/gpupolicy/internal/gpu/bracket"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

// Options configure a Pool. A field left zero takes the environment variable
// named beside it, or else its default.
type Options struct {
	// Policy is "lazyinit" (the default), "fraction", "spill", or the path of a .wasm file. GPUPOLICY_POLICY.
	Policy string
	// Module is a .wasm file's bytes. Policy is then only its label in reports.
	Module []byte
	// Settings are the policy's own, such as {"idle": "30s"}. They are laid over
	// GPUPOLICY_SET, which is ignored when GPUPOLICY_POLICY names another policy.
	Settings map[string]string
	// Limit caps what the pool holds on each device. GPUPOLICY_LIMIT.
	Limit Limit
	// ProcessLimit caps the whole process on each device, as nvidia-smi counts it: the context and other
	// libraries too. It can lower GPUPOLICY_PROCESS_LIMIT, but not lift it.
	ProcessLimit Limit
	// Exclusive promises that no other thread submits GPU work while one is
	// allocating, which lets any live page move to the host. GPUPOLICY_EXCLUSIVE.
	Exclusive bool
	// Gated promises that all GPU work on the pool's memory is submitted between Pool.Enter
	// and Pool.Leave, which lets any live page move at any time. Work in a context
	// from cuCtxCreate must have ended by the Leave.
	Gated bool
	// Record names a scenario file to write the allocations to. Close ends it. GPUPOLICY_RECORD.
	Record string
	// Control opens the Unix socket through which `gpupolicy ps`, `swap` and
	// `metrics` reach the pool. GPUPOLICY_CONTROL.
	Control bool
	// Logger defaults to standard error, from warnings up. GPUPOLICY_LOG sets that one's level.
	Logger hclog.Logger

	// Strict makes Alloc return a policy's fault where it would otherwise fall back.
	Strict bool
	// Driver defaults to CUDA. Package engine/sim has one that needs no GPU and no cgo.
	Driver engine.Driver
	// Clock defaults to the system's.
	Clock engine.Clock
}

// A Pool is one budget of memory on each device, under one policy. It is safe from any goroutine.
type Pool struct {
	body *embedding.Pool
	gate *bracket.Gate // never shut unless Options.Gated
}

// Open checks the options and loads the policy. The driver is not loaded, and no
// context created, until something is allocated.
//
// Each call gives a pool of its own, to which any other is outside memory.
func Open(options Options) (*Pool, error) {
	args := settings.Arguments{
		Policy: options.Policy, Module: options.Module, Set: options.Settings, Record: options.Record,
		Limit: unlessZero(options.Limit), Exclusive: unlessZero(options.Exclusive), Control: unlessZero(options.Control),
		ProcessLimit: unlessZero(options.ProcessLimit), ProcessLimitAtStart: settings.ProcessLimitAtStart(),
	}
	if options.Logger != nil {
		args.Log = cmp.Or(options.Logger.GetLevel(), hclog.Off).String()
	}
	resolved, err := settings.Resolve(args, os.Getenv)
	if err != nil {
		return nil, err
	}
	p := &Pool{gate: new(bracket.Gate)}
	wanted := embedding.Options{Driver: options.Driver, Clock: options.Clock, Logger: options.Logger, Strict: options.Strict}
	if options.Gated {
		wanted.Gate = p.gate
	}
	if p.body, err = embedding.Open(resolved, wanted); err != nil {
		return nil, err
	}
	p.body.WarnOfLift(args.ProcessLimit)
	return p, nil
}

func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
