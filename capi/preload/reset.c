/* Device resets. */
#include <stdlib.h>
#include <string.h>

#include "preload.h"

/* A real reset would destroy the events and streams that the pool's safety rests on.
 * Programs mostly call it as they end, for the waiting and the freeing. */
static CUresult reset_pool(const core_table *core, CUdevice device) {
  SAY_ONCE(
      "a reset of gpu %d waits for its work and frees its cuMemAlloc memory, but keeps the context, "
      "which the pool uses",
      device);
  if (any_capture()) {
    say("cannot reset gpu %d during a graph capture", device);
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  CUresult result = result_of_wait(ACT(core, CORE_WAIT_FOR_WORK, device, 0), device);
  if (result != CUDA_SUCCESS) {
    say("gpu %d has error %d, which a reset cannot clear under `gpupolicy run`: restart the program", device, result);
    return result;
  }
  size_t count;
  core_block *blocks = core->list(device, &count);
  for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++) {
    if (strcmp(blocks[i].tag, CONTEXT_TAG) != 0) continue;
    result = to_result(CORE_CALL(core->act, CORE_FREE_AFTER_WORK, device, blocks[i].ptr, true));
  }
  free(blocks);
  /* The trim makes all those frees after one wait. */
  return result == CUDA_SUCCESS ? to_result(ACT(core, CORE_TRIM, device, 0)) : result;
}

static const core_table *core_with_pool(CUdevice device) {
  const core_table *core = core_join();
  return core && core->has_pool(device) ? core : NULL;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  const core_table *core = core_with_pool(device);
  return core ? reset_pool(core, device) : DRIVER(cuDevicePrimaryCtxReset, device);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
  const core_table *core = core_with_pool(device);
  return core ? reset_pool(core, device) : DRIVER(cuDevicePrimaryCtxReset_v2, device);
}
