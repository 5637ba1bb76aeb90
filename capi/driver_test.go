package capi_test

import (
	"strings"
	"testing"
)

func TestAnUnfitDriverStopsTheCommand(t *testing.T) {
	for variable, says := range map[string]string{
		"FAKE_CUDA_VERSION=12010": "it implements CUDA 12.1, and 12.2 (driver 535) or later is needed",
		"FAKE_CUDA_NO_VMM=1":      "gpu 0, Fake GPU 0, does not support virtual memory management",
	} {
		if got := launch(t, "", "echo", "started").with(variable).exits(1, says); got.stdout != "" {
			t.Errorf("with %s the command ran", variable)
		}
		launch(t, "", "echo", "started").with(variable, "CUDA_VISIBLE_DEVICES=").exits(0, "started")
	}
}

func TestTheCommandGetsItsDescriptorsAndNoneOfTheDrivers(t *testing.T) {
	show := func(prefix string) string {
		return command(t, "sh", "-c", prefix+"ls /proc/self/fd 7</dev/null").with("FAKE_CUDA_DEVICE_FILE=1").exits(0).stdout
	}
	if got, want := show("gpupolicy run -- "), show(""); got != want || !strings.Contains(got, "7") {
		t.Errorf("under run: %q\nwithout: %q", got, want)
	}
}

func TestHostPagesAreTriedBeforeAnyContext(t *testing.T) {
	command(t, installed("bin/gpupolicy"), "doctor").with("FAKE_CUDA_NO_NUMA=1").exits(0, "no: nothing can spill")
}

func TestThePoolPassesForTheDriversMemory(t *testing.T) {
	eachCase(t, "drop_in", func(t *testing.T, name string) {
		if said := launch(t, "--policy spill --limit 256MiB", "drop_in", name).with("FAKE_CUDA_DEVICES=2").exits(0).stderr; said != "" {
			t.Errorf("standard error has %q", said)
		}
	})
}
