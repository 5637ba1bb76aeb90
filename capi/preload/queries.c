/* Questions about memory, which the driver would answer for the card and its pages. */
#include "preload.h"

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
  const core_table *core;
  place here;
  size_t room, all;
  CUresult result = DRIVER(cuMemGetInfo_v2, &room, &all);
  if (result == CUDA_SUCCESS && place_of(NULL, &here)) {
    gpupolicy_status status = core_load(&core);
    if (status == GPUPOLICY_OK) status = CORE_CALL(core->adjust_memory_info, here.device, &room, &all);
    result = to_result(status);
  }
  if (result == CUDA_SUCCESS && free) *free = room;
  if (result == CUDA_SUCCESS && total) *total = all;
  return result;
}

static bool find_block(CUdeviceptr address, core_identity *block) {
  const core_table *core = core_if_loaded();
  return core && core->identify(address, block);
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
  core_identity block;
  if (!find_block(address, &block)) {
    const core_table *core = core_if_loaded();
    if (core && core->owns(address)) return CUDA_ERROR_NOT_FOUND;
    return GATED(DRIVER(cuMemGetAddressRange_v2, base, size, address));
  }
  if (base) *base = block.ptr;
  if (size) *size = block.size;
  return CUDA_SUCCESS;
}
