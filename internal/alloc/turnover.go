package alloc

// Turnover is what has become of a pool's device pages. Frameworks show it as their allocator's statistics.
type Turnover struct {
	PagesMade, PagesReleased uint64
	Made, Released           uint64 // their bytes
	PeakPages                uint64 // since ResetPeaks
	// Retried counts the requests that failed at first, and Synchronized the waits for the whole device.
	Retried, Synchronized uint64
	// Stranded is the free memory on pages that hold live blocks or belong to graphs.
	Stranded uint64
	Charged  uint64
}

func (t *Turnover) pages() uint64 { return t.PagesMade - t.PagesReleased }

// Turnover is zero for a device whose pool has no context.
func (e *Engine) Turnover(device int) (t Turnover) {
	e.peek(device, func(p *pool) bool {
		t = p.pages.turnover
		t.Stranded, t.Charged = above(p.pages.counts[OnDevice].inUse(), p.live-p.host), p.budget.charged
		return true
	})
	return t
}
