//go:build cgo

package main

/*
#cgo CFLAGS: -D_GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

static const char *kept_process_limit(void) {
  const char **kept = dlsym(RTLD_DEFAULT, "gpupolicy_process_limit_at_start");
  dlerror();
  return kept ? *kept : NULL;
}
*/
import "C"

import (
	"cmp"

	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

// processLimitAtStart prefers the interposer's copy, which the program cannot have overwritten.
func processLimitAtStart() string {
	return cmp.Or(C.GoString(C.kept_process_limit()), settings.ProcessLimitAtStart())
}
