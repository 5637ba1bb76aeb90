package cuda_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/engine/cuda"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/verify"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

// These tests need a driver that misbehaves on request. Package conformance has the rest.

const pageSize = 2 * units.MiB

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, ordinal int) engine.Device {
	t.Helper()
	dev, err := cuda.New().Open(ordinal)
	must(t, err)
	t.Cleanup(func() { must(t, dev.Close()) })
	return dev
}

// memory maps a fresh page, and frees all when the test ends.
func memory(t *testing.T, dev engine.Device) engine.Ptr {
	t.Helper()
	at, err := dev.ReserveAddresses(pageSize)
	must(t, err)
	page, err := dev.CreatePage(pageSize, engine.OnDevice)
	must(t, errors.Join(err, dev.Map(at, pageSize, page), dev.SetAccess(at, pageSize)))
	t.Cleanup(func() {
		must(t, errors.Join(dev.Unmap(at, pageSize), dev.ReleasePage(page), dev.FreeAddresses(at, pageSize)))
	})
	return at
}

func TestOpenSaysWhatIsMissing(t *testing.T) {
	const stubLibrary, driverMismatch = 34, 803
	for name, c := range map[string]struct {
		setUp   func(*fakecuda.Fake)
		ordinal int
		want    error
		text    string
	}{
		"an old driver":     {func(f *fakecuda.Fake) { f.Set("version", 11080) }, 0, cuda.ErrOldDriver, "CUDA 11.8, and 12.2"},
		"a stub":            {func(f *fakecuda.Fake) { f.Fail("cuInit", 1, 1, stubLibrary) }, 0, cuda.ErrNoDriver, "STUB_LIBRARY"},
		"half an upgrade":   {func(f *fakecuda.Fake) { f.Fail("cuInit", 1, 1, driverMismatch) }, 0, cuda.ErrNoDriver, "MISMATCH"},
		"no card":           {func(f *fakecuda.Fake) { f.Set("devices", 0) }, 0, cuda.ErrNoDevice, "NO_DEVICE"},
		"too few cards":     {func(f *fakecuda.Fake) { f.Set("devices", 2) }, 2, cuda.ErrNoDevice, "device 2, and the driver sees 2"},
		"no virtual memory": {func(f *fakecuda.Fake) { f.Set("no_vmm", 1) }, 0, cuda.ErrNoVirtualMemory, "Fake GPU 0"},
		"a full card":       {func(f *fakecuda.Fake) { f.Set("context", units.TiB) }, 0, engine.ErrDriverFull, "creating a context"},
	} {
		t.Run(name, func(t *testing.T) {
			fake := fakecuda.Use(t)
			c.setUp(fake)
			if _, err := cuda.New().Open(c.ordinal); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.text) {
				t.Errorf("got %v, want %v with %q", err, c.want, c.text)
			}
			if used := fake.InUse(); used != (fakecuda.InUse{}) {
				t.Errorf("left in use: %+v", used)
			}
		})
	}
}

// A process loads one driver for good, so this runs in a child.
func TestOpenWithoutADriver(t *testing.T) {
	const inChild = "TEST_WITHOUT_A_DRIVER"
	if os.Getenv(inChild) != "" {
		if _, err := cuda.New().Open(0); !errors.Is(err, cuda.ErrNoDriver) || !strings.Contains(err.Error(), "libcuda.so.1") {
			t.Errorf("got %v", err)
		}
		return
	}
	broken := t.TempDir() // hides the machine's driver, if it has one
	must(t, os.WriteFile(filepath.Join(broken, "libcuda.so.1"), nil, 0o600))
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), inChild+"=1", "LD_LIBRARY_PATH="+broken)
	if output, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestHostPagesAreDetectedOnOldAndNewDrivers(t *testing.T) {
	fake := fakecuda.Use(t)
	for _, version := range []uint64{12020, 13000} {
		for lacks, want := range []error{nil, errors.ErrUnsupported} {
			fake.Set("version", version)
			fake.Set("no_host_pages", uint64(lacks))
			dev := open(t, 0)
			page, err := dev.CreatePage(pageSize, engine.OnHost)
			if !errors.Is(err, want) || dev.Info().HostPages != (want == nil) {
				t.Errorf("CUDA %d: %+v, and a host page gave %v, want %v", version, dev.Info(), err, want)
			}
			if err == nil {
				must(t, dev.ReleasePage(page))
			}
		}
	}
}

func TestTheDriverIsNeverAskedForMoreHostMemoryThanIsLeft(t *testing.T) {
	fake := fakecuda.Use(t)
	fake.Set("host_memory", 1<<60)
	dev := open(t, 0)
	total, _, err := dev.HostMemory()
	must(t, err)
	before := fake.Calls("cuMemCreate")
	if _, err = dev.CreatePage(total&^(pageSize-1), engine.OnHost); !errors.Is(err, engine.ErrDriverFull) || fake.Calls("cuMemCreate") != before {
		t.Errorf("a page of all the host's memory gave %v", err)
	}
}

func TestPeersReachOnlyWhatWasSharedWithThem(t *testing.T) {
	fake := fakecuda.Use(t)
	fake.Set("devices", 3)
	dev := open(t, 0)
	private := memory(t, dev)
	must(t, dev.AllowPeer(1))
	shared := memory(t, dev)

	useFromPeer := func(at engine.Ptr) error {
		peer, err := verify.Open(1)
		must(t, err)
		return errors.Join(peer.Fill(0, at, pageSize, 1), peer.Close())
	}
	must(t, useFromPeer(shared))
	if err := useFromPeer(private); err == nil || !strings.Contains(err.Error(), "ILLEGAL_ADDRESS") {
		t.Errorf("a peer's kernel on memory from before AllowPeer gave %v", err)
	}
	fake.Set("no_peers", 1)
	if err := dev.AllowPeer(2); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a card with no way here gave %v", err)
	}
}

func TestSynchronizeWaitsForPeersAndCreatesNoContext(t *testing.T) {
	fake := fakecuda.Use(t)
	fake.Set("devices", 3)
	dev := open(t, 0)
	must(t, errors.Join(dev.AllowPeer(1), dev.AllowPeer(2)))
	peer, err := verify.Open(1)
	must(t, err)
	retains := fake.Calls("cuDevicePrimaryCtxRetain")
	t.Run("unmapped after", func(t *testing.T) {
		at := memory(t, dev)
		must(t, errors.Join(peer.Spin(0, 50*time.Millisecond), peer.Fill(0, at, pageSize, 1), dev.Synchronize()))
	})
	must(t, peer.Close()) // fails if the kernel met the unmapped page
	if got := fake.Calls("cuDevicePrimaryCtxRetain") - retains; got != 1 {
		t.Errorf("%d contexts were retained, and one peer has one", got)
	}
}

func TestProcessesAreThoseOfTheSameCard(t *testing.T) {
	fakecuda.Use(t).Set("devices", 2)
	idle, busy := open(t, 0), open(t, 1)
	memory(t, busy)
	for dev, want := range map[engine.Device]int{idle: 0, busy: 1} {
		if list, err := dev.Processes(); err != nil || len(list) != want {
			t.Errorf("on %s: %+v, %v", dev.Info().Name, list, err)
		}
	}
}

func TestEventsAreReusedAndAStaleOneIsAnError(t *testing.T) {
	fake := fakecuda.Use(t)
	driver := cuda.New()
	dev, err := driver.Open(0)
	must(t, err)
	stale, err := dev.RecordEvent(0)
	must(t, err)
	dev.ReleaseEvent(stale)
	_, err = dev.RecordEvent(0)
	must(t, err)
	dev.ReleaseEvent(stale)
	if _, err := dev.EventDone(stale); err == nil || fake.InUse().Events != 1 {
		t.Errorf("a released event gave %v, with %d events made", err, fake.InUse().Events)
	}
	must(t, dev.Close())
	if driver.DriverTime() <= 0 {
		t.Error("no driver time was measured")
	}
}

func TestFailingEachDriverCallLeaksNothing(t *testing.T) {
	fake := fakecuda.Use(t)
	keeper := open(t, 0) // so that no leak is swept up with the context
	from, to := memory(t, keeper), memory(t, keeper)
	before := fake.InUse()
	for n := 1; ; n++ {
		fake.Fail(fakecuda.Any, n, 1, fakecuda.Unknown)
		dev, err := cuda.New().Open(0)
		if err == nil {
			err = useOnce(dev, to, from)
		}
		faults := fake.Heal()
		if dev != nil {
			must(t, dev.Close())
		}
		if used := fake.InUse(); used != before {
			t.Fatalf("failing call %d (%v) left %+v, from %+v", n, err, used, before)
		}
		if faults == 0 {
			must(t, err)
			return
		}
	}
}

func useOnce(dev engine.Device, to, from engine.Ptr) error {
	copied, err := dev.Copy(to, from, pageSize)
	if err != nil {
		return err
	}
	_, recordErr := dev.RecordEvent(0)
	return errors.Join(recordErr, dev.StreamWait(0, copied), dev.WaitEvent(context.Background(), copied))
}
