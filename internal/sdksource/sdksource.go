// Package sdksource hands the SDKs' source from package sdk to the scaffold, without sdk exporting it.
package sdksource

import "io/fs"

// Files is the Go SDK, with the Rust one under rust/ and the C one under c/. Importing package sdk sets it.
var Files fs.FS
