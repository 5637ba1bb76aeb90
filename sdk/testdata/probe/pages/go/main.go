// The pages probe is no strategy: it asks for whole pages once data has been evicted.
// Its twins in Rust and C must answer the same.
package main

import "github.com/gpupolicy/gpupolicy/sdk"

func grow(p *sdk.Pool, r *sdk.Request) sdk.Growth {
	return sdk.Growth{Create: r.Missing, WholePages: p.Evicted > 0}
}

func init() { sdk.Register(sdk.Policy{Name: "pages", Grow: grow}) }

func main() {}
