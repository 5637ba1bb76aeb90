module github.com/gpupolicy/gpupolicy/internal/testing/release/goapi

go 1.25.0

require (
	golang.org/x/exp v0.0.0-20251023183803-a4bb9ffd2546
	golang.org/x/tools v0.38.0
)
