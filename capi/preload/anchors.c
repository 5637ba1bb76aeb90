/* The calls that hand memory to something that the gate cannot see: a network card,
 * storage, another process. The blocks concerned must stay where they are from then on. */
#include "preload.h"

CUresult anchor(CUdeviceptr address, size_t size) {
  const gate_hooks *hooks = core_hooks;
  return hooks && size ? to_result(CORE_CALL(hooks->anchor, address, size)) : CUDA_SUCCESS;
}

/* A block stays anchored if the driver refuses, since callers then try another way. */
#define ANCHORING(address, size, ...)                                 \
  ({                                                                  \
    CUresult anchored = anchor(address, size);                        \
    anchored != CUDA_SUCCESS ? anchored : GATED(DRIVER(__VA_ARGS__)); \
  })

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size, int type, uint64_t flags) {
  return ANCHORING(address, size, cuMemGetHandleForAddressRange, handle, address, size, type, flags);
}

/* A block has no handle, as with cuMemAlloc. NCCL would take its first page for the block, and have peers write to a neighbour. */
CUresult cuMemRetainAllocationHandle(CUmemHandle *handle, void *address) {
  const core_table *core = core_if_loaded();
  if (core && core->owns((uintptr_t)address)) return CUDA_ERROR_INVALID_VALUE;
  CUresult result = GATED(DRIVER(cuMemRetainAllocationHandle, handle, address));
  if (result == CUDA_SUCCESS) note((core_event){CORE_RETAINED, .handle = *handle});
  return result;
}

CUresult cuMulticastBindAddr(CUmemHandle group, size_t offset, CUdeviceptr address, size_t size, uint64_t flags) {
  return ANCHORING(address, size, cuMulticastBindAddr, group, offset, address, size, flags);
}

CUresult cuMulticastBindAddr_v2(CUmemHandle group, CUdevice device, size_t offset, CUdeviceptr address, size_t size,
                                uint64_t flags) {
  return ANCHORING(address, size, cuMulticastBindAddr_v2, group, device, offset, address, size, flags);
}

CUresult cuLogicalEndpointBindAddr(uint32_t endpoint, CUdevice device, uint64_t offset, void *address, uint64_t size,
                                   uint64_t flags) {
  return ANCHORING((uintptr_t)address, size, cuLogicalEndpointBindAddr, endpoint, device, offset, address, size, flags);
}
