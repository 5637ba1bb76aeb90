package fakecuda

import (
	"sync"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

// A Fake steers the fake driver that this process has loaded.
type Fake struct{ t testing.TB }

var loadOnce = sync.OnceValue(func() error {
	dir, err := Build()
	if err != nil {
		return err
	}
	return load(dir)
})

// Use loads the fake, which the binding then finds under the real driver's name.
// A process has one driver, so Use skips the test in a run on a real card. Tests
// that change the fake must not run in parallel.
func Use(t testing.TB) *Fake {
	t.Helper()
	if WantGPU() {
		t.Skip("this test needs the fake driver, and GPUPOLICY_TEST_GPU=1 asks for the real one")
	}
	if !canLoad {
		t.Skip("the fake driver needs cgo")
	}
	if err := loadOnce(); err != nil {
		t.Fatal(err)
	}
	return &Fake{t}
}

// Set changes a setting until the test ends. Its name is that of the variable
// after FAKE_CUDA_, in lower case.
func (f *Fake) Set(name string, value uint64) {
	before := get(name, 0)
	f.t.Cleanup(func() { set(name, before) })
	set(name, value)
}

// Any stands for every entry point, in Calls and Fail.
const Any = "*"

// Calls counts the process's calls of an entry point, such as cuMemCreate.
func (*Fake) Calls(entry string) int { return int(get(entry, 0)) }

// Codes for Fail.
const (
	OutOfMemory = 2
	Unknown     = 999
)

// Forever is Fail's count for a fault that does not pass.
const Forever = -1

// Fail makes an entry point answer code, from its n-th call from now, so many times.
func (f *Fake) Fail(entry string, nth, times, code int) {
	f.t.Cleanup(func() { f.Heal() })
	fail(entry, nth, times, code)
}

// Heal ends what Fail began, and returns how many calls it failed.
func (*Fake) Heal() int {
	failed := get("faults", 0)
	fail("", 0, 0, 0)
	return int(failed)
}

// Hold keeps a created stream from running its work until release is called.
func (f *Fake) Hold(stream gpu.Stream) (release func()) {
	f.t.Helper()
	if status := hold(stream, true); status != 0 {
		f.t.Fatalf("holding stream %#x: CUDA error %d", stream, status)
	}
	release = sync.OnceFunc(func() { hold(stream, false) })
	f.t.Cleanup(release)
	return release
}

// InUse is what the process has from the driver.
type InUse struct {
	DeviceBytes, HostBytes                 uint64 // DeviceBytes is of all cards, contexts included
	Pages, Mappings, Ranges                uint64
	Allocations, Events, Streams, Contexts uint64
}

// InUse is zero when nothing has leaked.
func (*Fake) InUse() InUse {
	used := InUse{
		HostBytes: get("host_bytes", 0), Pages: get("pages", 0), Mappings: get("mappings", 0), Ranges: get("ranges", 0),
		Allocations: get("allocations", 0), Events: get("events", 0), Streams: get("streams", 0), Contexts: get("contexts", 0),
	}
	for device := range mostDevices {
		used.DeviceBytes += get("device_bytes", device)
	}
	return used
}

const mostDevices = 8
