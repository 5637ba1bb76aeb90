/* Questions about memory, which the driver would answer for the card and its pages. */
#include <inttypes.h>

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

static bool find_block(CUdeviceptr address, core_block *block) {
  const core_table *core = core_if_loaded();
  return core && core->find(GPUPOLICY_ALL_DEVICES, address, block);
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
  core_block block;
  if (!find_block(address, &block)) {
    const core_table *core = core_if_loaded();
    if (core && core->owns(address)) return CUDA_ERROR_NOT_FOUND;
    return GATED(DRIVER(cuMemGetAddressRange_v2, base, size, address));
  }
  if (base) *base = block.ptr;
  if (size) *size = block.size;
  return CUDA_SUCCESS;
}

static void correct_range(void *value, int attribute, CUdeviceptr address) {
  core_block block;
  if (attribute != CU_POINTER_ATTRIBUTE_RANGE_START_ADDR && attribute != CU_POINTER_ATTRIBUTE_RANGE_SIZE) return;
  if (value && find_block(address, &block)) {
    *(uint64_t *)value = attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE ? block.size : block.ptr;
  }
}

static CUresult anchor_for_tokens(unsigned count, const int *attributes, CUdeviceptr address) {
  for (unsigned i = 0; attributes && i < count; i++) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_P2P_TOKENS) return anchor(address, 1);
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address) {
  CUresult result = anchor_for_tokens(1, &attribute, address);
  if (result == CUDA_SUCCESS) result = GATED(DRIVER(cuPointerGetAttribute, value, attribute, address));
  if (result == CUDA_SUCCESS) correct_range(value, attribute, address);
  return result;
}

CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values, CUdeviceptr address) {
  CUresult result = anchor_for_tokens(count, attributes, address);
  if (result == CUDA_SUCCESS) result = GATED(DRIVER(cuPointerGetAttributes, count, attributes, values, address));
  for (unsigned i = 0; result == CUDA_SUCCESS && i < count; i++) correct_range(values[i], attributes[i], address);
  return result;
}

CUresult cuIpcGetMemHandle(void *handle, CUdeviceptr address) {
  core_block block;
  if (!find_block(address, &block)) return GATED(DRIVER(cuIpcGetMemHandle, handle, address));
  SAY_ONCE("memory of the pool (%#" PRIx64
           ") cannot be shared through cuIpcGetMemHandle: share memory from cuMemCreate "
           "or an exportable pool, or start this program without `gpupolicy run`",
           address);
  return CUDA_ERROR_NOT_SUPPORTED;
}
