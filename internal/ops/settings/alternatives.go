package settings

import (
	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/policies"
)

// Alternatives are the shipped policies that an out-of-memory report may suggest.
var Alternatives = alloc.Alternatives{Unbounded: policies.Default, Spilling: "spill", HostCap: "max_host"}
