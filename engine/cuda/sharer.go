package cuda

import (
	"errors"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

var _ gpu.Sharer = (*device)(nil)

func (d *device) CanExport() bool { return d.card.Exportable() }

func (d *device) ExportPage(page engine.Page) (descriptor int, err error) {
	err = d.timed(func() (err error) {
		descriptor, err = d.context.ExportPage(uint64(page))
		return err
	})
	return descriptor, err
}

// MapExported keeps no handle: the driver keeps a page for as long as it is mapped.
func (d *device) MapExported(at engine.Ptr, size uint64, descriptor int) error {
	return d.inTurn(func() error {
		page, err := d.context.ImportPage(descriptor)
		if err != nil {
			return err
		}
		if err := d.context.Map(uint64(at), size, page); err != nil {
			return errors.Join(err, d.context.ReleasePage(page))
		}
		err = d.context.SetAccess(uint64(at), size, []cudriver.Location{d.card.Memory()})
		if err = errors.Join(err, d.context.ReleasePage(page)); err != nil {
			return errors.Join(err, d.context.Unmap(uint64(at), size))
		}
		return nil
	})
}
