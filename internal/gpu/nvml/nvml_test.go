package nvml

import (
	"os"
	"slices"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

func TestDescribeMergesNamesAndSorts(t *testing.T) {
	fakecuda.Use(t) // in a container, only a process that has the driver loaded is named
	const absent = 9999999
	self := os.Getpid()
	got := describe([]engine.Process{{PID: self, Bytes: 5}, {PID: absent, Bytes: 7}, {PID: self, Bytes: 5}, {Bytes: 2}, {Bytes: 1}})
	want := []engine.Process{{PID: absent, Bytes: 7}, {PID: self, Name: "nvml.test", Bytes: 5, Self: true}, {Bytes: 2}, {Bytes: 1}}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAnUnknownCardIsAnError(t *testing.T) {
	fakecuda.Use(t)
	if list, err := Processes("GPU-unknown"); err == nil {
		t.Errorf("got %+v", list)
	}
}
