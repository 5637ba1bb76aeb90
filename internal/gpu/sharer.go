package gpu

// A Sharer is a Device whose pages other processes can map. Its descriptors are in the program's table.
type Sharer interface {
	// CanExport reports whether ExportPage works on its device pages.
	CanExport() bool
	// ExportPage returns a new descriptor for a device page, which the caller must close.
	ExportPage(page Page) (descriptor int, err error)
	// MapExported maps the whole page behind a descriptor, and lets this device use it. The descriptor
	// may then be closed. The page lasts until Unmap, whatever becomes of its maker.
	MapExported(at Ptr, size uint64, descriptor int) error
}
