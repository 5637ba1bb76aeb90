package cuda_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine/cuda"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/gpu/verify"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

func markWork(t *testing.T, dev gpu.Device) gpu.WorkMark {
	t.Helper()
	mark, err := dev.(gpu.WorkMarker).MarkWork()
	must(t, err)
	t.Cleanup(mark.Close)
	return mark
}

func expectEnded(t *testing.T, mark gpu.WorkMark, patience time.Duration, want bool) {
	t.Helper()
	if ended, err := mark.Wait(t.Context(), patience); ended != want || err != nil {
		t.Fatalf("Wait gave %t and %v, want %t", ended, err, want)
	}
}

func openVerifier(t *testing.T, ordinal int) (*verify.Verifier, gpu.Stream) {
	t.Helper()
	v, err := verify.Open(ordinal)
	must(t, err)
	t.Cleanup(func() { _ = v.Close() }) // some tests leave a fault
	stream, err := v.NewStream()
	must(t, err)
	return v, stream
}

func TestAMarkCoversPeersOnly(t *testing.T) {
	fake := fakecuda.Use(t)
	fake.Set("devices", 3)
	dev := open(t, 0)
	_, stream := openVerifier(t, 1)
	release := fake.Hold(stream)
	expectEnded(t, markWork(t, dev), 0, true)

	must(t, errors.Join(dev.AllowPeer(1), dev.AllowPeer(2)))
	mark := markWork(t, dev)
	expectEnded(t, mark, 0, false)
	if contexts := fake.InUse().Contexts; contexts != 2 {
		t.Errorf("%d contexts, and the third card had none", contexts)
	}
	release()
	expectEnded(t, mark, time.Minute, true)
}

func TestAFailingCallNeverEndsAMarkAndLeaksNothing(t *testing.T) {
	fake := fakecuda.Use(t)
	fake.Set("devices", 2)
	dev := open(t, 0)
	must(t, dev.AllowPeer(1))
	_, stream := openVerifier(t, 1)
	fake.Hold(stream)
	peer, err := cudriver.FindDevice(1)
	must(t, err)
	before := fake.InUse()
	for nth := 1; ; nth++ {
		fake.Fail(fakecuda.Any, nth, 1, fakecuda.Unknown)
		ended := false
		mark, err := dev.(gpu.WorkMarker).MarkWork()
		if err == nil {
			ended, err = mark.Wait(t.Context(), 0)
		}
		failed := fake.Heal() > 0
		if err != nil && strings.Contains(err.Error(), "cuDevicePrimaryCtxRelease") {
			must(t, peer.Release())
		}
		if mark != nil {
			mark.Close()
		}
		if ended || failed != (err != nil) || fake.InUse() != before {
			t.Fatalf("failing call %d gave %t and %v, and left %+v", nth, ended, err, fake.InUse())
		}
		if !failed {
			return
		}
	}
}

func TestAnOldDriverCannotMarkWork(t *testing.T) {
	fakecuda.Use(t).Set("version", 12040)
	_, err := open(t, 0).(gpu.WorkMarker).MarkWork()
	if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "CUDA 12.5") {
		t.Errorf("got %v", err)
	}
}

func TestAMarkIsAnErrorAfterCloseOrReset(t *testing.T) {
	fake := fakecuda.Use(t)
	card, err := cudriver.FindDevice(0)
	must(t, err)
	for name, end := range map[string]func(gpu.Device, gpu.WorkMark){
		"its own Close":      func(_ gpu.Device, mark gpu.WorkMark) { mark.Close() },
		"the device's Close": func(dev gpu.Device, _ gpu.WorkMark) { must(t, dev.Close()) },
		"a reset":            func(gpu.Device, gpu.WorkMark) { must(t, card.Reset()) },
	} {
		dev, err := cuda.New().Open(0)
		must(t, err)
		mark := markWork(t, dev)
		end(dev, mark)
		if ended, err := mark.Wait(t.Context(), 0); ended || err == nil {
			t.Errorf("after %s: %t, %v", name, ended, err)
		}
		must(t, dev.Close())
		if used := fake.InUse(); used != (fakecuda.InUse{}) {
			t.Errorf("after %s, left in use: %+v", name, used)
		}
	}
}

func TestWorkFaultsIfItsPageWasEverUnmapped(t *testing.T) {
	fake := fakecuda.Use(t)
	dev := open(t, 0)
	at, err := dev.ReserveAddresses(pageSize)
	must(t, err)
	page, err := dev.CreatePage(pageSize, gpu.OnDevice)
	must(t, errors.Join(err, dev.Map(at, pageSize, page), dev.SetAccess(at, pageSize)))
	v, stream := openVerifier(t, 0)
	release := fake.Hold(stream)
	must(t, v.Fill(stream, at, pageSize, 1))
	mark := markWork(t, dev)
	must(t, errors.Join(dev.Unmap(at, pageSize), dev.Map(at, pageSize, page), dev.SetAccess(at, pageSize)))
	release()
	if _, err := mark.Wait(t.Context(), time.Minute); err == nil || !strings.Contains(err.Error(), "ILLEGAL_ADDRESS") {
		t.Errorf("got %v", err)
	}
	must(t, errors.Join(dev.Unmap(at, pageSize), dev.ReleasePage(page), dev.FreeAddresses(at, pageSize)))
}
