package wire

// The bounds of one question or answer, which together keep it within the
// 1 MiB of scratch space that a guest provides.
const (
	MaxNameBytes  = 128 // of a client or a tag
	MaxUsages     = 64  // in each of Pool.Clients and Pool.Tags
	MaxCandidates = 2048
	MaxRules      = 256
)
