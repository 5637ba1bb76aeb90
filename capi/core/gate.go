//go:build cgo

package main

import "github.com/gpupolicy/gpupolicy/internal/gpu"

// interposerGate is nil in a process without the interposer.
func interposerGate() gpu.Gate { return nil }
