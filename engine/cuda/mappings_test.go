package cuda_test

import (
	"errors"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

func TestWhileAccessIsRefusedOnlyTheAddressThatLacksItCanGo(t *testing.T) {
	fake := fakecuda.Use(t)
	dev := open(t, 0)
	old, err := dev.ReserveAddresses(3 * pageSize)
	must(t, err)
	second, apart := old+pageSize, old+2*pageSize
	page, err := dev.CreatePage(pageSize, engine.OnDevice)
	must(t, err)
	other, err := dev.CreatePage(pageSize, engine.OnDevice)
	must(t, err)
	must(t, errors.Join(dev.Map(old, pageSize, page), dev.SetAccess(old, pageSize)))
	must(t, errors.Join(dev.Map(second, pageSize, page), dev.Map(apart, pageSize, other)))

	fake.Fail("cuMemSetAccess", 1, fakecuda.Forever, fakecuda.OutOfMemory)
	if err := dev.Unmap(old, pageSize); !errors.Is(err, engine.ErrDriverFull) {
		t.Errorf("unmapping the old address gave %v", err)
	}
	must(t, errors.Join(dev.Unmap(second, pageSize), dev.Unmap(old, pageSize), dev.Unmap(apart, pageSize)))
	if asked := fake.Heal(); asked != 1 {
		t.Errorf("access was asked for %d times, want once", asked)
	}
	must(t, errors.Join(dev.ReleasePage(page), dev.ReleasePage(other), dev.FreeAddresses(old, 3*pageSize)))
}
