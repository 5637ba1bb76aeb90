/* Contexts, and access between devices. */
#include <unistd.h>

#include "preload.h"

static struct {
  _Atomic CUcontext primary; /* a process has one handle for it, active or not */
  const char *_Atomic maker;
  _Atomic pid_t made_in; /* a forked child inherits no context */
} devices[MAX_DEVICES];

static bool is_device(CUdevice device) { return device >= 0 && device < MAX_DEVICES; }

CUcontext active_primary(CUdevice device) {
  unsigned flags;
  int active = 0;
  CUcontext primary = NULL;
  if (DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active) != CUDA_SUCCESS || !active) return NULL;
  if (devices[device].primary) return devices[device].primary;
  if (DRIVER(cuDevicePrimaryCtxRetain, &primary, device) != CUDA_SUCCESS) return NULL;
  DRIVER(cuDevicePrimaryCtxRelease_v2, device);
  devices[device].primary = primary;
  return primary;
}

static bool place_of_context(CUcontext context, place *found) {
  if (!context) return false;
  for (CUdevice device = 0; device < MAX_DEVICES; device++) {
    if (devices[device].primary != context) continue;
    *found = (place){context, device, true};
    return true;
  }
  if (DRIVER(cuCtxPushCurrent_v2, context) != CUDA_SUCCESS) return false;
  CUresult result = DRIVER(cuCtxGetDevice, &found->device);
  DRIVER(cuCtxPopCurrent_v2, &found->context);
  if (result != CUDA_SUCCESS || !is_device(found->device)) return false;
  found->primary = context == active_primary(found->device);
  return true;
}

bool place_of(CUstream stream, place *found) {
  CUcontext context = NULL;
  CUresult result =
      stream > CU_STREAM_PER_THREAD ? DRIVER(cuStreamGetCtx, stream, &context) : DRIVER(cuCtxGetCurrent, &context);
  return result == CUDA_SUCCESS && place_of_context(context, found);
}

CUresult allow_peer(CUdevice device, CUdevice peer) {
  const core_table *core;
  if (!is_device(device) || !is_device(peer) || device == peer) return CUDA_SUCCESS;
  gpupolicy_status status = core_load(&core);
  return to_result(status == GPUPOLICY_OK ? ACT(core, CORE_ALLOW_PEER, device, peer) : status);
}

CUresult cuCtxEnablePeerAccess(CUcontext owner, unsigned flags) {
  place here, there;
  CUresult result = DRIVER(cuCtxEnablePeerAccess, owner, flags);
  if (result != CUDA_SUCCESS || !place_of(NULL, &here) || !place_of_context(owner, &there)) return result;
  return allow_peer(there.device, here.device);
}

const char *context_maker(CUdevice device) {
  return devices[device].maker && devices[device].made_in == getpid() ? devices[device].maker : NULL;
}

static bool core_watches_context(CUdevice device) {
  int count = 0;
  return (switched_on("GPUPOLICY_SHARE", false) || has_process_limit()) && is_device(device) &&
         DRIVER(cuDeviceGetCount, &count) == CUDA_SUCCESS && device < count;
}

bool try_context(CUdevice device, CUresult *result, unsigned *tries) {
  const core_table *core;
  if (!core_watches_context(device)) return (*tries)++ == 0;
  gpupolicy_status status = core_load(&core);
  if (status == GPUPOLICY_OK && *tries > 0) status = ACT(core, CORE_CONTEXT_TRIED, device, *result == CUDA_SUCCESS);
  if (*result != CUDA_ERROR_OUT_OF_MEMORY || *tries == CORE_CONTEXT_TRIES) return false;
  if (status == GPUPOLICY_OK) status = ACT(core, CORE_ASK_CONTEXT_ROOM, device, (*tries)++);
  if (status != GPUPOLICY_OK) *result = to_result(status);
  return status == GPUPOLICY_OK;
}

static bool lacks_primary(CUdevice device) {
  unsigned flags;
  int active = 0;
  return DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS && !active;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  CUresult result = core_watches_context(device) && lacks_primary(device)
                        ? MAKE_CONTEXT(device, DRIVER(cuDevicePrimaryCtxRetain, context, device))
                        : DRIVER(cuDevicePrimaryCtxRetain, context, device);
  if (result != CUDA_SUCCESS || !is_device(device) || devices[device].maker) return result;
  devices[device].made_in = getpid();
  devices[device].maker = client_at(CALLER);
  return result;
}
