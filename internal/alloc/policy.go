package alloc

import "github.com/gpupolicy/gpupolicy/internal/sandbox/wire"

// A Policy is a strategy with its settings. Package hostabi makes one from a
// .wasm file; policies are written with package sdk, not against this interface.
type Policy interface {
	// Name is what reports call the policy.
	Name() string
	// Start makes a fresh instance. The engine runs one for each device.
	Start() (wire.Instance, error)
}
