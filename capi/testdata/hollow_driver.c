/* A libcuda.so.1 whose calls only run a function of the test's, so that a test can
 * stand inside one. It has every listed call, and some that no release knows yet. */
#include <stdint.h>
#include <string.h>

#include "../preload/gated.h"

int (*inside_driver)(const char *name, const uint64_t *arguments);

#define WORDS(w) w(a), w(b), w(c), w(d), w(e), w(f), w(g), w(h), w(i), w(j), w(k), w(l), w(m), w(n), w(o), w(p)
#define PARAMETER(name) uint64_t name
#define ARGUMENT(name) name
#define CALL(symbol) \
  int symbol(WORDS(PARAMETER)) { return inside_driver(#symbol, (uint64_t[]){WORDS(ARGUMENT)}); }

GATED_CALLS(CALL)
CALL(cuInit)
CALL(cuEventQuery)
CALL(cuStreamSynchronize)
CALL(cuCtxCreate_v2)
CALL(cuCtxCreate_v4)
CALL(cuCtxDestroy_v2)
CALL(cuCtxDetach)
CALL(cuIpcGetMemHandle)
CALL(cuLogicalEndpointBindAddr)
CALL(cuMemGetAddressRange_v2)
CALL(cuMemGetHandleForAddressRange)
CALL(cuMemRetainAllocationHandle)
CALL(cuMulticastBindAddr)
CALL(cuPointerGetAttribute)
CALL(cuPointerGetAttributes)
CALL(cuPointerSetAttribute)
CALL(cuMemcpyOfTomorrow)
CALL(cuStreamBeginTomorrow)
static CALL(unexported)

/* Without -Bsymbolic this goes through the interposer. */
int cuCallsItself(void) { return cuMemcpy(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0); }

/* A version above 99000 gets an address of its own, which must not be called. */
int cuGetProcAddress(const char *name, void **function, int version) {
  *function = (char *)unexported + (version > 99000 ? version : 0);
  return strcmp(name, "cuNoSuchCall") == 0;
}
