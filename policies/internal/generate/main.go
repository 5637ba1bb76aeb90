// Generate rebuilds each embedded module whose sources have changed.
package main

import (
	"fmt"
	"os"

	"github.com/gpupolicy/gpupolicy/policies"
	"github.com/gpupolicy/gpupolicy/policies/internal/builder"
)

func main() {
	code := 0
	for _, name := range append(policies.Names(), policies.DefaultArbiter) {
		if err := refresh(name); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
			code = 1
		}
	}
	os.Exit(code)
}

func refresh(name string) error {
	if _, err := os.Stat(name); os.IsNotExist(err) {
		fmt.Printf("%s: no sources, skipped\n", name)
		return nil
	}
	if stale, err := builder.Stale(name); err != nil || !stale {
		return err
	}
	fmt.Printf("%s: building\n", name)
	return builder.Build(name)
}
