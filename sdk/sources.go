//go:build !wasm

package sdk

import (
	"embed"

	"github.com/gpupolicy/gpupolicy/internal/sdksource"
)

//go:embed *.go internal policytest c rust/Cargo.toml rust/src
var sources embed.FS

// Only this folder can embed its files, and only "gpupolicy new" wants them.
func init() { sdksource.Files = sources }
