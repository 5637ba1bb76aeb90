//go:build !wasm

package sdk

import (
	"embed"
	"io/fs"
)

//go:embed *.go internal policytest c rust/Cargo.toml rust/src
var sources embed.FS

// Sources returns the source files of the SDKs: Go's at the root, Rust's under
// rust/ and C's under c/. "gpupolicy new" copies them into a project, so that it
// builds with no network. Which files there are may change with any release.
//
// A policy cannot call Sources: it is left out of Wasm builds, and of that copy.
func Sources() fs.FS { return sources }
