package alloc

// An Identity is what the driver's pointer attributes need to know of a block.
type Identity struct {
	Block
	Serial   uint64 // no other block of the device has had it
	Anchored bool
}

// Identify describes the live block, or the import, that holds an address.
func (e *Engine) Identify(at Ptr) (id Identity, found bool) {
	info, found := e.Find(AllDevices, at)
	if !found {
		return e.identifyImport(at)
	}
	id = Identity{Block: info.Block, Serial: info.serial}
	e.peek(info.Device, func(p *pool) bool {
		_, s := p.ranges.blocks.find(info.Ptr)
		id.Anchored = s != nil && s.born == info.serial && s.marks&anchored != 0
		return true
	})
	return id, true
}
