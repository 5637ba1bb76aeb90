/* Allocating and freeing. */
#include <inttypes.h>

#include "preload.h"

/* cuMemAllocPitch's rows start on this boundary, as the driver's do on every recent card. */
#define PITCH_ALIGNMENT 512

static CUresult from_pool(CUdeviceptr *ptr, core_request request, const void *caller) {
  const core_table *core;
  request.client = client_at(caller);
  gpupolicy_status status = core_load(&core);
  if (status == GPUPOLICY_OK) status = CORE_CALL(core->alloc, &request, ptr);
  return to_result(status);
}

/* The block must be ready for every stream, so this waits for its last owner's work. */
static CUresult from_pool_now(CUdeviceptr *ptr, size_t size, CUdevice device, const void *caller) {
  CUstream idle;
  CUresult result = idle_stream(device, &idle);
  if (result != CUDA_SUCCESS) return result;
  core_request request = {.size = size, .stream = (uintptr_t)idle, .tag = CONTEXT_TAG, .device = device};
  if ((result = from_pool(ptr, request, caller)) != CUDA_SUCCESS) return result;
  keep_stream(core_if_loaded(), device, idle);
  if ((result = wait_for_stream(idle)) != CUDA_SUCCESS) {
    CORE_CALL(core_if_loaded()->free, device, *ptr, (uintptr_t)idle);
    *ptr = 0;
  }
  return result;
}

/* The pool orders work with events, which cannot be put on another context's streams. */
static void mention_other_context(CUdevice device) {
  SAY_ONCE(
      "gpu %d: memory of a context other than the primary one comes from the driver: "
      "it counts against the limit, but the policy does not place it",
      device);
}

static CUresult alloc_now(CUdeviceptr *ptr, size_t size, place at, const void *caller) {
  if (at.primary) return from_pool_now(ptr, size, at.device, caller);
  mention_other_context(at.device);
  CUresult result = charge(at.device, size);
  if (result != CUDA_SUCCESS) return result;
  result = WITH_ROOM(at.device, size, DRIVER(cuMemAlloc_v2, ptr, size));
  return settle(result,
                (core_event){CORE_ALLOCATED, at.device, result ? 0 : *ptr, size, .context = (uintptr_t)at.context});
}

static CUresult refuse_in_child(void) {
  const core_table *core;
  return to_result(core_load(&core));
}

CUresult cuMemAlloc_v2(CUdeviceptr *ptr, size_t size) {
  place at;
  if (in_forked_child()) return refuse_in_child();
  if (!ptr || !size || !place_of(NULL, &at)) return DRIVER(cuMemAlloc_v2, ptr, size);
  if (any_capture()) return WITH_ROOM(at.device, size, DRIVER(cuMemAlloc_v2, ptr, size));
  return alloc_now(ptr, size, at, CALLER);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height, unsigned element) {
  place at;
  size_t size, row = (width + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT;
  if (in_forked_child()) return refuse_in_child();
  if (!ptr || !pitch || (element != 4 && element != 8 && element != 16) || __builtin_mul_overflow(row, height, &size) ||
      !size || !place_of(NULL, &at)) {
    return DRIVER(cuMemAllocPitch_v2, ptr, pitch, width, height, element);
  }
  if (any_capture()) return WITH_ROOM(at.device, size, DRIVER(cuMemAllocPitch_v2, ptr, pitch, width, height, element));
  CUresult result = alloc_now(ptr, size, at, CALLER);
  if (result == CUDA_SUCCESS) *pitch = row;
  return result;
}

static CUresult from_driver_async(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream stream) {
  return pool ? DRIVER(cuMemAllocFromPoolAsync, ptr, size, pool, stream) : DRIVER(cuMemAllocAsync, ptr, size, stream);
}

/* With no pool named, it is the current one of the stream's device. */
static CUresult alloc_async(CUdeviceptr *ptr, size_t size, CUmemoryPool named, CUstream stream, const void *caller) {
  place at;
  CUmemoryPool pool = named;
  if (in_forked_child()) return refuse_in_child();
  if (!ptr || !size || is_captured(stream) || !place_of(stream, &at) ||
      (!pool && DRIVER(cuDeviceGetMemPool, &pool, at.device) != CUDA_SUCCESS)) {
    return from_driver_async(ptr, size, named, stream);
  }
  if (at.primary && serves_pool(pool, at.device)) {
    return from_pool(ptr, (core_request){.size = size, .stream = (uintptr_t)stream, .device = at.device}, caller);
  }
  CUdevice device = device_of_pool(pool);
  if (device < 0) return from_driver_async(ptr, size, named, stream);
  if (!at.primary) mention_other_context(at.device);
  CUresult result = charge(device, size);
  if (result != CUDA_SUCCESS) return result;
  result = WITH_ROOM(device, size, from_driver_async(ptr, size, named, stream));
  return settle(result, (core_event){CORE_ALLOCATED, device, result ? 0 : *ptr, .size = size});
}

CUresult cuMemAllocAsync(CUdeviceptr *ptr, size_t size, CUstream stream) {
  return alloc_async(ptr, size, NULL, stream, CALLER);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *ptr, size_t size, CUstream stream) {
  return alloc_async(ptr, size, NULL, per_thread(stream), CALLER);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream stream) {
  if (!pool) return DRIVER(cuMemAllocFromPoolAsync, ptr, size, pool, stream);
  return alloc_async(ptr, size, pool, stream, CALLER);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream stream) {
  if (!pool) return DRIVER(cuMemAllocFromPoolAsync_ptsz, ptr, size, pool, stream);
  return alloc_async(ptr, size, pool, per_thread(stream), CALLER);
}

static bool is_ours(const core_table *core, CUdeviceptr ptr) { return core && ptr && core->owns(ptr); }

/* The driver never sees an address of the pool here: it might unmap a page for it. */
static CUresult free_ours(const core_table *core, CUdeviceptr ptr, CUstream last_use) {
  core_block block;
  if (core->entered()) return CUDA_SUCCESS; /* in a signal handler, the block stays taken */
  if (!core->find(GPUPOLICY_ALL_DEVICES, ptr, &block) || block.ptr != ptr) {
    return to_result(fail(GPUPOLICY_ERROR_UNKNOWN_BLOCK, "cannot free %#" PRIx64 ": no live block starts there", ptr));
  }
  CUresult result = last_use ? wait_for_stream(last_use) : CUDA_SUCCESS;
  if (result != CUDA_SUCCESS) return result;
  return result_of_wait(ACT(core, CORE_FREE_AFTER_WORK, block.device, ptr), block.device);
}

CUresult cuMemFree_v2(CUdeviceptr ptr) {
  if (in_forked_child()) return CUDA_SUCCESS;
  const core_table *core = core_if_loaded();
  if (is_ours(core, ptr)) return free_ours(core, ptr, NULL);
  note((core_event){CORE_FREED, .ptr = ptr});
  return DRIVER(cuMemFree_v2, ptr);
}

CUresult cuMemFreeAsync(CUdeviceptr ptr, CUstream stream) {
  if (in_forked_child()) return CUDA_SUCCESS;
  const core_table *core = core_if_loaded();
  if (!core || !ptr) return DRIVER(cuMemFreeAsync, ptr, stream);
  place at;
  bool captured = is_captured(stream);
  if (!captured && place_of(stream, &at) && at.primary) {
    keep_stream(core, at.device, stream);
    gpupolicy_status status = CORE_CALL(core->free, at.device, ptr, (uintptr_t)stream);
    if (status != GPUPOLICY_ERROR_UNKNOWN_BLOCK) return to_result(status);
  }
  /* No event of the block's device can follow such a stream, so the thread waits. */
  if (is_ours(core, ptr)) return free_ours(core, ptr, captured ? NULL : stream ? stream : CU_STREAM_LEGACY);
  note((core_event){CORE_FREED, .ptr = ptr});
  return DRIVER(cuMemFreeAsync, ptr, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr ptr, CUstream stream) { return cuMemFreeAsync(ptr, per_thread(stream)); }
