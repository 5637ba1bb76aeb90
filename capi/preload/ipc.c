/* The driver's IPC handles. That of a block of the pool holds a ticket, which only gpupolicy can open. */
#include "../adapter.h"
#include "preload.h"

_Static_assert(sizeof(CUipcMemHandle) == GPUPOLICY_TICKET_BYTES, "a ticket must fill a handle");

/* Programs take CUDA_ERROR_UNKNOWN for a broken context. */
static CUresult result_of(gpupolicy_status status) {
  CUresult result = to_result(status);
  return result == CUDA_ERROR_UNKNOWN ? CUDA_ERROR_MAP_FAILED : result;
}

CUresult cuIpcGetMemHandle(void *handle, CUdeviceptr address) {
  core_block block;
  const core_table *core = core_if_loaded();
  if (!core || !core->find(GPUPOLICY_ALL_DEVICES, address, &block)) {
    return GATED(DRIVER(cuIpcGetMemHandle, handle, address));
  }
  return handle ? result_of(CORE_CALL(core->export_block, block.ptr, handle)) : CUDA_ERROR_INVALID_VALUE;
}

static CUresult open_ticket(CUdeviceptr *ptr, CUipcMemHandle *ticket, unsigned flags) {
  const core_table *core;
  place here;
  if (!ptr || flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
  if (!in_forked_child() && !place_of(NULL, &here)) return CUDA_ERROR_INVALID_CONTEXT;
  gpupolicy_status status = core_load(&core);
  return result_of(status == GPUPOLICY_OK ? CORE_CALL(core->open_import, here.device, ticket, ptr) : status);
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *ptr, CUipcMemHandle handle, unsigned flags) {
  return is_gpupolicy_ticket(&handle) ? open_ticket(ptr, &handle, flags) : DRIVER(cuIpcOpenMemHandle, ptr, handle, flags);
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *ptr, CUipcMemHandle handle, unsigned flags) {
  return is_gpupolicy_ticket(&handle) ? open_ticket(ptr, &handle, flags) : DRIVER(cuIpcOpenMemHandle_v2, ptr, handle, flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr ptr) {
  if (in_forked_child()) return CUDA_SUCCESS;
  const core_table *core = core_if_loaded();
  if (core && core->entered()) return CUDA_SUCCESS; /* in a signal handler, it stays open */
  if (!core || !core->owns(ptr)) return DRIVER(cuIpcCloseMemHandle, ptr);
  return result_of(CORE_CALL(core->close_import, ptr));
}
