package wire

// An Instance makes one device's decisions. The engine makes one call at a time.
//
// Each hook fills in its last argument, which arrives zeroed but for the
// capacity of its slices, and reports whether it has an opinion. It keeps none
// of its arguments. An error is a fault: the engine closes the instance.
type Instance interface {
	// Hooks says which hooks are worth calling.
	Hooks() Hooks
	Reserve(*Pool, *Plan) (bool, error)
	Grow(*Pool, *Request, *Growth) (bool, error)
	Evict(*Pool, *Eviction, *Victims) (bool, error)
	OOMRetry(*Pool, *Shortage, *Recovery) (bool, error)
	Tick(*Pool, *Adjustment) (bool, error)
	Close() error
}

// An Arbiter is an Instance that can be asked arbitrate, on the same terms as its other hooks.
type Arbiter interface {
	Instance
	Arbitrate(*Machine, *Allotment) (bool, error)
}
