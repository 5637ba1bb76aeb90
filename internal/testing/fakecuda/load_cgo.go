//go:build cgo && linux

package fakecuda

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static void *fake;

// Returns why not, for the caller to free.
static char *load_fake(const char *driver, const char *nvml) {
	fake = dlopen(driver, RTLD_NOW);
	if (!fake || !dlopen(nvml, RTLD_NOW)) return strdup(dlerror());
	return dlopen("libcuda.so.1", RTLD_NOW) == fake ? NULL : strdup("another libcuda.so.1 was loaded first");
}

static void set(const char *name, uint64_t value) {
	((void (*)(const char *, uint64_t))dlsym(fake, "fakecuda_set"))(name, value);
}

static uint64_t get(const char *name, int device) {
	return ((uint64_t (*)(const char *, int))dlsym(fake, "fakecuda_get"))(name, device);
}

static void fail(const char *call, int64_t nth, int64_t times, int code) {
	((void (*)(const char *, int64_t, int64_t, int))dlsym(fake, "fakecuda_fail"))(call, nth, times, code);
}

static int hold(uintptr_t stream, int held) {
	return ((int (*)(uintptr_t, int))dlsym(fake, "fakecuda_hold"))(stream, held);
}
*/
import "C"

import (
	"fmt"
	"path/filepath"
	"unsafe"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

const canLoad = true

// text is a C string in Go's memory, good for the length of a call.
func text(s string) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(append([]byte(s), 0)))) }

// load opens the libraries by path. The loader then matches them by soname.
func load(dir string) error {
	why := C.load_fake(text(filepath.Join(dir, "libcuda.so.1")), text(filepath.Join(dir, "libnvidia-ml.so.1")))
	if why == nil {
		return nil
	}
	defer C.free(unsafe.Pointer(why))
	return fmt.Errorf("loading the fake driver: %s", C.GoString(why))
}

func set(name string, value uint64) { C.set(text(name), C.uint64_t(value)) }

func get(name string, device int) uint64 { return uint64(C.get(text(name), C.int(device))) }

func fail(entry string, nth, times, code int) {
	C.fail(text(entry), C.int64_t(nth), C.int64_t(times), C.int(code))
}

func hold(stream gpu.Stream, held bool) int {
	if held {
		return int(C.hold(C.uintptr_t(stream), 1))
	}
	return int(C.hold(C.uintptr_t(stream), 0))
}
