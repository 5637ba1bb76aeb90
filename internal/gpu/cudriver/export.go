package cudriver

import "unsafe"

var (
	cuMemExport = declare("cuMemExportToShareableHandle")
	cuMemImport = declare("cuMemImportFromShareableHandle")
)

// asDescriptor is CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR.
const asDescriptor = 1

// TryExport has the device's pages made exportable from now on, unless the driver refuses such a page.
func (d *Device) TryExport(c Context) error {
	if claimed, _ := d.attribute(attributeDescriptors); claimed == 0 {
		return nil
	}
	d.exportable = true
	refusal, err := c.tryPage(d, d.Memory())
	d.exportable = !isTelling(refusal)
	return err
}

// Exportable reports whether the device's pages are made so that ExportPage works.
func (d *Device) Exportable() bool { return d.exportable }

// ExportPage opens a descriptor for a page.
func (c Context) ExportPage(page uint64) (int, error) {
	descriptor := int32(-1)
	err := c.call(cuMemExport, uintptr(unsafe.Pointer(&descriptor)), uintptr(page), asDescriptor, 0)
	return int(descriptor), err
}

// ImportPage returns a handle, for ReleasePage, of the page behind a descriptor. That stays open.
func (c Context) ImportPage(descriptor int) (uint64, error) {
	var page uint64
	err := c.call(cuMemImport, uintptr(unsafe.Pointer(&page)), uintptr(descriptor), asDescriptor)
	return page, err
}
