package capi_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestGuest(t *testing.T) {
	eachCase(t, "guest", func(t *testing.T, name string) {
		ways := map[string]*process{"run": launch(t, "", "guest", name)}
		// It compiles a policy, which takes seconds, and nothing in that depends on the way.
		if name != "a_limit_on_files_stops_only_the_recording_and_the_cache" {
			ways["api"] = command(t, installed("bin/guest"), name)
		}
		if !strings.HasPrefix(name, "pool_") {
			ways["plain"] = command(t, installed("bin/guest"), name)
		}
		for way, p := range ways {
			t.Run(way, func(t *testing.T) {
				p.t = t
				p.with("WAY="+way, "FAKE_CUDA_MEMORY=1GiB").exits(0)
			})
		}
	})
}

func TestAGoProgramAsHost(t *testing.T) {
	dependOnSources(t)
	build := exec.Command("go", "build", "-o", installed("bin/gohost"), "./testdata/gohost")
	build.Env = append(os.Environ(), "CGO_ENABLED=1", "LIBRARY_PATH="+fake)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	launch(t, "", "gohost").exits(0, "all is well")
}

func TestAnUntestedGoBuildsNoCore(t *testing.T) {
	dependOnSources(t)
	tools := t.TempDir()
	write(t, filepath.Join(tools, "go"), "#!/bin/sh\ncase $2 in GOVERSION) echo go1.250.0 ;; *) echo local ;; esac\n", 0o700)
	script, err := filepath.Abs("_go/build.sh")
	if err != nil {
		t.Fatal(err)
	}
	command(t, "/bin/sh", script, "core.so").with("PATH="+tools).exits(1, "this is go1.250.0", "Set GOTOOLCHAIN=")
}
