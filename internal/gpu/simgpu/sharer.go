package simgpu

import "github.com/gpupolicy/gpupolicy/internal/gpu"

// A descriptor here is only a number: the place of a page among its card's exports.

func (d *device) CanExport() bool { return true }

func (d *device) ExportPage(handle gpu.Page) (descriptor int, err error) {
	err = d.call(ExportPage, func() error {
		p := d.pages[handle]
		if p == nil || p.where != gpu.OnDevice {
			return d.refuse("ExportPage of page %d, which is unknown or on the host", handle)
		}
		descriptor, d.board.exports = len(d.board.exports), append(d.board.exports, p)
		return nil
	})
	return descriptor, err
}

// MapExported maps a stand-in that has the page's handle, since no work is ordered between processes.
func (d *device) MapExported(at gpu.Ptr, size uint64, descriptor int) error {
	return d.call(MapExported, func() error {
		if descriptor < 0 || descriptor >= len(d.board.exports) {
			return d.refuse("MapExported of unknown descriptor %d", descriptor)
		}
		p := d.board.exports[descriptor]
		err := d.mapPage(at, size, &page{handle: p.handle, size: p.size})
		if err == nil {
			d.mappings[at].accessible = true
		}
		return err
	})
}
