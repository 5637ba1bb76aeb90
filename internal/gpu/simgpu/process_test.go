package simgpu

import (
	"errors"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

func TestProcessesShareACardUntilOneIsKilled(t *testing.T) {
	first := New(Card{Total: 10 * units.GiB, Context: units.GiB, HostMemory: 4 * units.GiB})
	second := first.NewProcess()
	a, errA := first.Open(0)
	b, errB := second.Open(0)
	_, errCard := a.CreatePage(6*units.GiB, gpu.OnDevice)
	_, errHost := a.CreatePage(3*units.GiB, gpu.OnHost)
	if err := errors.Join(errA, errB, errCard, errHost); err != nil {
		t.Fatal(err)
	}
	for _, where := range []gpu.Location{gpu.OnDevice, gpu.OnHost} {
		if _, err := b.CreatePage(3*units.GiB, where); !errors.Is(err, gpu.ErrDriverFull) {
			t.Errorf("beside the first process, a page at %v: %v", where, err)
		}
	}
	program := first.GPU(0).Program()
	program.Run(time.Hour, time.Minute)
	second.Clock().Advance(time.Second)

	first.Kill()
	second.Clock().Advance(time.Hour)
	if got := second.GPU(0).Usage(); got != (Usage{Contexts: units.GiB, Overdrafts: 2}) {
		t.Errorf("after the kill: %+v", got)
	}
	if got := program.Progress(); got != (Progress{Worked: time.Second}) {
		t.Errorf("the killed program: %+v", got)
	}
	if _, err := a.CreatePage(units.GiB, gpu.OnDevice); err == nil || first.GPU(0).Err() != nil {
		t.Errorf("a call after the kill: %v, with violations %v", err, first.GPU(0).Err())
	}
}
