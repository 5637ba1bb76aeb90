package main

import (
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

// A script gets the fake driver with "env LD_LIBRARY_PATH=$FAKE_DRIVER".
func init() {
	scriptSetups = append(scriptSetups, func(env *testscript.Env) error {
		dir, err := fakecuda.Build()
		env.Setenv("FAKE_DRIVER", dir)
		return err
	})
}
