package wasmvm

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"golang.org/x/sys/cpu"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmcache"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
)

const (
	meteredName = "metered.wasm"
	// A smaller module compiles in about the time that its cache entry takes to write.
	smallestCached = 8 << 10
)

// A Program is a metered module as machine code. It is never closed: wazero unmaps
// the code once the garbage collector finds no Program or Machine that could run it.
type Program struct {
	runtime wazero.Runtime
	module  wazero.CompiledModule
}

// Compile meters and compiles a module, or finds it by its hash under cacheDir.
// A damaged or unusable cache is not an error. An empty cacheDir means none.
func Compile(module *wasmguard.Module, hash, cacheDir string, logger hclog.Logger) (program *Program, err error) {
	guest.CatchingFaults(func() { program, err = recallOrCompile(module, hash, cacheDir, logger) })
	return program, err
}

func recallOrCompile(module *wasmguard.Module, hash, cacheDir string, logger hclog.Logger) (*Program, error) {
	var cache *wasmcache.Cache
	key := cacheKey(hash)
	switch {
	case module.Size() < smallestCached:
	case cacheDir == "":
		logger.Debug("compiling without a cache", "cause", "neither XDG_CACHE_HOME nor HOME names a folder")
	default:
		var err error
		if cache, err = wasmcache.Open(filepath.Join(cacheDir, "compiled")); err != nil {
			logger.Debug("compiling without a cache", "cause", err)
		} else {
			defer cache.Close()
			if program := recall(cache, key); program != nil {
				return program, nil
			}
		}
	}
	metered, err := module.Meter()
	if err != nil {
		return nil, err
	}
	var program *Program
	if cache != nil {
		err := cache.Store(key, func(folder string) (err error) {
			if err = os.WriteFile(filepath.Join(folder, meteredName), metered, 0o600); err == nil {
				program, err = compile(metered, folder)
			}
			return err
		})
		if err != nil {
			logger.Debug("the compiled policy was not cached", "folder", cacheDir, "cause", err)
		}
	}
	if program == nil {
		if program, err = compile(metered, ""); err != nil {
			return nil, fmt.Errorf("it is not valid Wasm: %w", err)
		}
	}
	return program, nil
}

func recall(cache *wasmcache.Cache, key string) *Program {
	folder, found := cache.Find(key)
	if !found {
		return nil
	}
	if metered, err := os.ReadFile(filepath.Join(folder, meteredName)); err == nil {
		if program, err := compile(metered, folder); err == nil {
			return program
		}
	}
	cache.Remove(key)
	return nil
}

// cacheKey covers all that the machine code depends on, so that unlike machines can share a home folder.
func cacheKey(moduleHash string) string {
	compiler := "unknown"
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, dependency := range build.Deps {
			if dependency.Path == "github.com/tetratelabs/wazero" {
				compiler = dependency.Version
			}
		}
	}
	key := sha256.Sum256(fmt.Appendln(nil, moduleHash, wasmguard.Revision, compiler, runtime.GOOS, runtime.GOARCH, cpu.X86, cpu.ARM64))
	return fmt.Sprintf("%x", key[:16])
}

// settleVersion has wazero look up its own version, which it keeps in a global with no lock.
var settleVersion = sync.OnceFunc(func() {
	ctx := context.Background()
	_ = wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfig()).Close(ctx) // it holds nothing
})

// compile uses one goroutine, though wazero can use several: its compiler
// panics on what it does not expect, and only this one's panic can be caught.
func compile(metered []byte, cacheFolder string) (_ *Program, err error) {
	defer recoverAs(&err)
	settleVersion()
	config := wazero.NewRuntimeConfig().WithCoreFeatures(api.CoreFeaturesV2).WithDebugInfoEnabled(false)
	if cacheFolder != "" {
		cache, err := wazero.NewCompilationCacheWithDir(cacheFolder)
		if err != nil {
			return nil, err
		}
		config = config.WithCompilationCache(cache)
	}
	ctx := context.Background()
	wasm := wazero.NewRuntimeWithConfig(ctx, config)
	module, err := wasm.CompileModule(ctx, metered)
	if err != nil {
		return nil, err
	}
	if err := provideImports(ctx, wasm, module); err != nil {
		return nil, err
	}
	return &Program{wasm, module}, nil
}

func recoverAs(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the Wasm runtime failed on it: %v", cause)
	}
}
