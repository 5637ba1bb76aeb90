package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

// Scripts find some tiny modules under $MODULES.
func init() {
	scriptSetups = append(scriptSetups, func(env *testscript.Env) error {
		dir := env.T().(testing.TB).TempDir()
		env.Setenv("MODULES", dir)
		for name, module := range map[string]wasmtest.Module{
			"plain":    wasmtest.Policy(wasmtest.Hook("grow", wasmtest.Const(0)), wasmtest.Hook("tock", wasmtest.Const(0))),
			"trapping": wasmtest.Policy(wasmtest.Hook("grow", wasmtest.Unreachable)),
			"needy":    wasmtest.Policy().Importing("env", "system", wasmtest.TypeVoid),
		} {
			if err := os.WriteFile(filepath.Join(dir, name+".wasm"), module.Bytes(), 0o600); err != nil {
				return err
			}
		}
		return nil
	})
}
