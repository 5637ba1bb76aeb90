/* The lives of streams, which the pool must know to put off its events. */
#include "preload.h"

/* Counts the streams destroyed, since the driver gives their handles out again. */
static atomic_ulong destroyed = 1;

void keep_stream(const core_table *core, CUdevice device, CUstream stream) {
  static __thread struct {
    CUstream stream;
    unsigned long destroyed;
  } kept[16];
  if (stream <= CU_STREAM_PER_THREAD) return;
  size_t slot = (uintptr_t)stream * 0x9e3779b97f4a7c15u >> 60;
  unsigned long now = destroyed;
  if (kept[slot].stream == stream && kept[slot].destroyed == now) return;
  if (ACT(core, CORE_KEEP_STREAM, device, stream) != GPUPOLICY_OK) return; /* only slower without */
  kept[slot].stream = stream;
  kept[slot].destroyed = now;
}

static void before_destroy(CUstream stream) {
  const core_table *core = core_if_loaded();
  if (!core || stream <= CU_STREAM_PER_THREAD) return;
  destroyed++;
  /* This fails only if the driver does, as it shuts down, and so will the destroy. */
  ACT(core, CORE_STREAM_DONE, GPUPOLICY_ALL_DEVICES, stream);
}

static CUresult after_destroy(CUresult result, CUstream stream) {
  if (result == CUDA_SUCCESS) capture_ended(stream);
  return result;
}

CUresult cuStreamDestroy(CUstream stream) {
  before_destroy(stream);
  return after_destroy(DRIVER(cuStreamDestroy, stream), stream);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  before_destroy(stream);
  return after_destroy(DRIVER(cuStreamDestroy_v2, stream), stream);
}

CUresult idle_stream(CUdevice device, CUstream *stream) {
  static _Atomic CUstream streams[MAX_DEVICES];
  if ((*stream = streams[device])) return CUDA_SUCCESS;
  /* The context stays retained, so that the stream lasts. */
  CUcontext primary;
  CUresult result = DRIVER(cuDevicePrimaryCtxRetain, &primary, device);
  if (result == CUDA_SUCCESS) result = DRIVER(cuCtxPushCurrent_v2, primary);
  if (result != CUDA_SUCCESS) return result;
  result = DRIVER(cuStreamCreate, stream, CU_STREAM_NON_BLOCKING);
  DRIVER(cuCtxPopCurrent_v2, &primary);
  CUstream earlier = NULL;
  if (result == CUDA_SUCCESS && !atomic_compare_exchange_strong(&streams[device], &earlier, *stream)) {
    DRIVER(cuStreamDestroy_v2, *stream);
    *stream = earlier;
  }
  return result;
}

CUresult wait_for_stream(CUstream stream) {
  int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  CUresult result = DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
  if (result != CUDA_SUCCESS) return result;
  result = DRIVER(cuStreamSynchronize, stream);
  DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
  return result;
}

CUresult result_of_wait(gpupolicy_status status, CUdevice device) {
  if (status != GPUPOLICY_ERROR_FAILED) return to_result(status);
  /* After a kernel's fault, or at exit, every wait gives the same error. */
  CUstream idle;
  CUresult result = idle_stream(device, &idle);
  if (result == CUDA_SUCCESS) result = wait_for_stream(idle);
  return result != CUDA_SUCCESS ? result : to_result(status);
}
