/* Under a green context the null stream is that context's own, and is not ordered with the
 * primary context's. The pool can tell only on a thread where that context is current, and
 * it may look at a freed block much later, from another. So each new context is shown to it. */
#ifndef GPUPOLICY_GREEN_H
#define GPUPOLICY_GREEN_H

#include <dlfcn.h>

#include "calls.h"

static inline void *current_context(void) {
  typedef int getter(void **);
  static getter *_Atomic get;
  if (!get) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (driver) get = dlsym(driver, "cuCtxGetCurrent");
  }
  void *context = NULL;
  return get && get(&context) == 0 ? context : NULL;
}

/* Called whenever a live block meets a stream, and before the pool hears of its free. */
static inline void show_null_stream(int device, void *stream) {
  static __thread struct {
    void *context;
    uint64_t devices; /* those that it has been shown to */
  } shown;
  const uintptr_t legacy_stream = 1;
  if ((uintptr_t)stream > legacy_stream || device < 0 || in_forked_child()) return;
  void *context = current_context();
  uint64_t bit = device < 64 ? (uint64_t)1 << device : 0;
  if (!context || (context == shown.context && shown.devices & bit)) return;
  if (act(CORE_SHOW_STREAM, device, 0, 0) != GPUPOLICY_OK) return;
  shown.devices = (context == shown.context ? shown.devices : 0) | bit;
  shown.context = context;
}

#endif
