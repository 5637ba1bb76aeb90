// Package hostabi turns an untrusted .wasm file into an engine.Policy.
//
// Load stops at the first step that fails, and then has changed nothing:
//  1. Check the module's sections against the limits, and its imports and exports against ABI 1.
//  2. Insert fuel and call-depth counters and compile it, unless it is cached in this process or on disk.
//  3. Start an instance, ask it to describe itself, parse the user's settings as it declares them, and pass them to it.
//
// A hook's call writes the question into the guest's scratch space, runs the export on a
// full tank of fuel, and reads the reply back. A trap, spent fuel or a bad reply is a
// *Fault, after which the instance answers no more. docs/sandbox.md lists the limits.
package hostabi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmvm"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// Options are the choices of Load. The zero value is ready to use.
type Options struct {
	// Settings are those that the user gave, as the user wrote them.
	Settings map[string]string
	// Logger gets the policy's own lines, up to a rate. Nil discards them.
	Logger hclog.Logger
	// CacheDir keeps compiled modules. Empty means gpupolicy in the user's
	// cache folder. If it cannot be used, Load compiles the module again.
	CacheDir string
}

// A Policy is a loaded module with its settings. It is safe for use from any goroutine.
type Policy struct {
	program     *program
	log         *wasmvm.Log
	description Description
	values      []wire.Value

	mu     sync.Mutex
	spare  *instance // the one that Load started, kept for the first Start
	closed bool
}

var _ engine.Policy = (*Policy)(nil)

// Load checks and compiles a module, then tries it and the settings by starting an instance.
// It does not keep module. An error is ErrInvalid unless the sandbox itself is at fault.
func Load(module []byte, options Options) (*Policy, error) {
	logger := options.Logger
	if logger == nil {
		logger = hclog.NewNullLogger()
	}
	program, err := programs.get(module, cacheDir(options), logger)
	if err != nil {
		return nil, &ModuleError{err}
	}
	p := &Policy{program: program, log: wasmvm.NewLog(logger.Named("policy"))}
	p.spare, err = p.start(func(declared *wire.Description) (err error) {
		if p.description, err = describe(declared, program); err != nil {
			return &ModuleError{err}
		}
		p.values, err = parseSettings(p.description.Name, declared.Settings, options.Settings)
		return err
	})
	if err != nil {
		return nil, p.blame(err)
	}
	p.description.Hooks = append([]string{}, p.spare.hooks.Names()...)
	return p, nil
}

func cacheDir(options Options) string {
	if options.CacheDir != "" {
		return options.CacheDir
	}
	if base, err := os.UserCacheDir(); err == nil && filepath.IsAbs(base) {
		return filepath.Join(base, "gpupolicy")
	}
	return ""
}

// blame turns a fault of the first instance into a *SettingError or a *ModuleError.
func (p *Policy) blame(err error) error {
	var fault *Fault
	switch {
	case !errors.As(err, &fault):
		return err
	case fault.Hook == "init" && fault.Cause == causeFailed:
		return &SettingError{Policy: p.Name(), Cause: errors.New(fault.Message)}
	case p.program.command:
		return &ModuleError{fmt.Errorf("%w; it exports _start, as a program does: build it as a library, with gpupolicy build", err)}
	}
	return &ModuleError{err}
}

// Name is what the module calls itself, or else "wasm-" and the start of its hash.
func (p *Policy) Name() string { return p.description.Name }

// Description is what the module is and what it takes. Its slices must not be changed.
func (p *Policy) Description() Description { return p.description }

// Start makes a fresh instance, which the caller must close.
func (p *Policy) Start() (wire.Instance, error) {
	started, err := p.take()
	if err != nil {
		return nil, err
	}
	return started, nil
}

func (p *Policy) take() (*instance, error) {
	p.mu.Lock()
	spare, closed := p.spare, p.closed
	p.spare = nil
	p.mu.Unlock()
	switch {
	case closed:
		return nil, fmt.Errorf("policy %q is closed", p.Name())
	case spare != nil:
		return spare, nil
	}
	return p.start(nil)
}

// Close makes Start fail from now on. Instances that were started work until each is closed.
func (p *Policy) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	spare := p.spare
	p.spare, p.closed = nil, true
	if spare == nil {
		return nil
	}
	return spare.Close()
}
