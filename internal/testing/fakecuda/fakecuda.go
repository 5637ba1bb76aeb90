// Package fakecuda builds a fake libcuda.so.1, with a libnvidia-ml.so.1 to match,
// so that the real binding runs on real bytes on a machine without a GPU.
//
// A Go test calls [Use]. For another process, put the folder that [Build] returns,
// or that of `make build/fake/libcuda.so.1`, in LD_LIBRARY_PATH.
//
// Device memory is the process's own, so a test may read it through the pointer.
// Streams are asynchronous, and captures break as on a card. Work whose memory is
// unmapped at any time between its submission and its end leaves its context with
// CUDA_ERROR_ILLEGAL_ADDRESS, and counts in "illegal_accesses". The only
// kernels are those in csrc/kernels.c.
//
// These variables set up the machine. A size is a whole number, bare or with KiB,
// MiB or GiB. CUDA_VISIBLE_DEVICES is obeyed when it lists numbers.
//
//	FAKE_CUDA_DEVICES        cards, up to 8 (1)
//	FAKE_CUDA_MEMORY         each card's total (16GiB); only what is touched takes memory
//	FAKE_CUDA_CONTEXT        what a context takes from its card (0)
//	FAKE_CUDA_LOADED         what a process with a context has beyond it, as for kernels; unseen by FAKE_CUDA_SHARED (0)
//	FAKE_CUDA_OUTSIDE        what other processes hold on each card (0)
//	FAKE_CUDA_SHARED         a file: the processes that name it share the cards' memory, until each dies
//	FAKE_CUDA_COPY_DELAY     microseconds that a copy takes for each MiB (0)
//	FAKE_CUDA_HOST_MEMORY    what host pages may take (64GiB)
//	FAKE_CUDA_VERSION        cuDriverGetVersion's answer (12090)
//	FAKE_CUDA_NO_VMM, FAKE_CUDA_NO_HOST_PAGES, FAKE_CUDA_NO_PEERS   1 takes the feature away
//	FAKE_CUDA_RDMA           the card claims RDMA pages: with 1 they work, with 2 cuMemCreate refuses them, with 3 cuMemSetAccess
//	FAKE_CUDA_NO_NUMA        1 has cuMemCreate refuse the host pages that the card claims, as in a container without NUMA calls
//	FAKE_CUDA_MIG            1 makes the devices slices of one card
//	FAKE_CUDA_DEVICE_FILE    has cuInit open a file that outlives an exec
//	FAKE_CUDA_NO_EXPORT      1 refuses exportable pages, though the device's attribute promises them
//	FAKE_CUDA_FAIL           CALL[:NTH[:CODE]] fails the n-th such call, or with 0 each one
//	FAKE_NVML_BROKEN         makes nvmlInit fail
//	FAKE_NVML_PID            the process to which NVML puts down the outside memory
//	FAKE_NVML_ALIAS          the pid that NVML gives for each user of the fake driver; with 0 it lists none of them
//
// C and Python tests steer a running fake with fakecuda_set, fakecuda_get and
// fakecuda_fail (csrc/control.c) and fakecuda_hold (csrc/stream.c).
package fakecuda

import (
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

//go:embed csrc
var sources embed.FS

// WantGPU reports whether the tests were asked to run on a real card.
func WantGPU() bool { return os.Getenv("GPUPOLICY_TEST_GPU") == "1" }

// Build returns a folder with the fake libraries. They are compiled once for
// each version of the sources, and kept in the user's cache folder.
func Build() (dir string, err error) { return buildOnce() }

var buildOnce = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil || os.MkdirAll(cache, 0o750) != nil {
		cache = os.TempDir()
	}
	hash, err := hashSources()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, fmt.Sprintf("gpupolicy-fakecuda-%x", hash[:8]))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	return dir, compileInto(dir)
})

func hashSources() ([]byte, error) {
	hash := sha256.New()
	err := fs.WalkDir(sources, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := sources.ReadFile(path)
		hash.Write(text)
		return err
	})
	return hash.Sum(nil), err
}

// compileInto makes dir appear whole, as the tests of several packages may race for it.
func compileInto(dir string) error {
	work, err := os.MkdirTemp(filepath.Dir(dir), "gpupolicy-fakecuda-work-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if err := os.CopyFS(work, sources); err != nil {
		return err
	}
	if output, err := exec.Command("make", "-C", filepath.Join(work, "csrc"), "OUT=../lib").CombinedOutput(); err != nil {
		return fmt.Errorf("building the fake driver: %w\n%s", err, output)
	}
	if err := os.Rename(filepath.Join(work, "lib"), dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
