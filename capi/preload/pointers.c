/* A pointer's attributes. The driver knows only the pages under a block: they have no context,
 * may be shared with other blocks, and may lie on the host. So the answers here are cuMemAlloc's. */
#include "preload.h"

/* Keeps a block's id apart from the driver's, which count up, and from other devices' blocks. */
static uint64_t buffer_id(const core_identity *block) {
  return UINT64_C(1) << 62 | (uint64_t)block->device << 56 | block->serial;
}

static bool identify(CUdeviceptr address, core_identity *block) {
  const core_table *core = core_if_loaded();
  return core && !inside_gate() && core->identify(address, block);
}

/* Mapped memory cannot have SYNC_MEMOPS by itself, but a context can promise it for all memory.
 * With turn_on, the copies that are under way end first, as the attribute promises too. */
static CUresult context_syncs(CUdevice device, bool turn_on, bool *on) {
  CUcontext primary = active_primary(device);
  unsigned flags = 0;
  CUresult result = DRIVER(cuCtxPushCurrent_v2, primary);
  if (result != CUDA_SUCCESS) return result;
  result = DRIVER(cuCtxGetFlags, &flags);
  *on = flags & CU_CTX_SYNC_MEMOPS;
  if (result == CUDA_SUCCESS && turn_on && !*on) {
    result = DRIVER(cuCtxSetFlags, flags | CU_CTX_SYNC_MEMOPS);
    if (result == CUDA_SUCCESS && !any_capture()) result = wait_for_stream(CU_STREAM_LEGACY);
  }
  DRIVER(cuCtxPopCurrent_v2, &primary);
  return result;
}

/* A library that finds it set does not set it, so a block that may still move must not have it. */
static bool syncs(const core_identity *block) {
  bool on = false;
  return block->anchored && context_syncs(block->device, false, &on) == CUDA_SUCCESS && on;
}

/* cuda.h gives no width for a boolean or a mask. Where the driver has answered, its zeros stay. */
static void put_small(void *value, uint8_t number, CUresult drivers) {
  if (drivers == CUDA_SUCCESS) {
    *(uint8_t *)value = number;
  } else {
    *(unsigned *)value = number;
  }
}

static CUresult answer(void *value, int attribute, const core_identity *block, CUresult drivers) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)value = active_primary(block->device); break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)value = CU_MEMORYTYPE_DEVICE; break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: *(void **)value = NULL; return CUDA_ERROR_INVALID_VALUE;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: put_small(value, syncs(block), drivers); break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(uint64_t *)value = buffer_id(block); break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = block->device; break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)value = block->ptr; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = block->size; break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: put_small(value, 0, drivers); break;
    default: return drivers;
  }
  return CUDA_SUCCESS;
}

/* Other errors are about the driver or the context, and stand. */
static bool is_about_the_memory(CUresult result) {
  return result == CUDA_SUCCESS || result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult anchor_for_tokens(unsigned count, const int *attributes, CUdeviceptr address) {
  for (unsigned i = 0; attributes && i < count; i++) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_P2P_TOKENS) return anchor(address, 1);
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address) {
  core_identity block;
  CUresult result = anchor_for_tokens(1, &attribute, address);
  if (result != CUDA_SUCCESS) return result;
  result = GATED(DRIVER(cuPointerGetAttribute, value, attribute, address));
  return value && is_about_the_memory(result) && identify(address, &block) ? answer(value, attribute, &block, result)
                                                                           : result;
}

/* This form gives a zero for what a pointer lacks, and no error. */
CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values, CUdeviceptr address) {
  core_identity block;
  CUresult result = anchor_for_tokens(count, attributes, address);
  if (result == CUDA_SUCCESS) result = GATED(DRIVER(cuPointerGetAttributes, count, attributes, values, address));
  if (result != CUDA_SUCCESS || !identify(address, &block)) return result;
  for (unsigned i = 0; i < count; i++) {
    if (values[i]) answer(values[i], attributes[i], &block, result);
  }
  return result;
}

CUresult cuPointerSetAttribute(const void *value, int attribute, CUdeviceptr address) {
  core_identity block;
  bool about_sync = attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && value;
  bool wanted = about_sync && *(const char *)value, on; /* only the first byte is sure to be there */
  CUresult result = anchor(address, wanted ? 1 : 0);
  if (result != CUDA_SUCCESS) return result;
  if (about_sync && identify(address, &block)) return wanted ? context_syncs(block.device, true, &on) : CUDA_SUCCESS;
  return GATED(DRIVER(cuPointerSetAttribute, value, attribute, address));
}
