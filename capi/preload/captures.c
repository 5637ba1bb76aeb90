/* Tells the pool of each graph capture's beginning and end. */
#include <pthread.h>

#include "preload.h"

/* Spares the calls outside any capture a question to the driver. */
static atomic_int under_way;

bool any_capture(void) { return under_way > 0; }

/* The default stream answers with an error while it would join a capture. */
static bool driver_captures(CUstream stream) {
  int status;
  return DRIVER(cuStreamIsCapturing, stream, &status) != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool is_captured(CUstream stream) { return any_capture() && driver_captures(stream); }

/* Every thread's own stream has the same handle. */
static uint64_t thread_of(CUstream stream) { return stream == CU_STREAM_PER_THREAD ? (uintptr_t)pthread_self() : 0; }

/* The pool hears of a capture first, while it can still put an event on the stream. */
static CUresult before_capture(CUstream stream, bool *begun) {
  const core_table *core;
  place at;
  if (is_captured(stream) || !place_of(stream, &at)) return CUDA_SUCCESS; /* the driver will refuse it */
  pass_gate();
  gpupolicy_status status = core_load(&core);
  if (status == GPUPOLICY_OK) {
    status = CORE_CALL(core->begin_stream_capture, at.device, (uintptr_t)stream, thread_of(stream), begun);
  }
  if (*begun) under_way++;
  return to_result(status);
}

void capture_ended(CUstream stream) {
  const core_table *core = core_if_loaded();
  if (core && any_capture() && core->end_stream_capture((uintptr_t)stream, thread_of(stream))) under_way--;
}

#define BEGIN_CAPTURE(symbol, stream, ...)                                    \
  ({                                                                          \
    bool begun = false;                                                       \
    CUresult result = before_capture(stream, &begun);                         \
    if (result == CUDA_SUCCESS) result = DRIVER(symbol, stream, __VA_ARGS__); \
    if (result != CUDA_SUCCESS && begun) capture_ended(stream);               \
    result;                                                                   \
  })

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode) {
  return BEGIN_CAPTURE(cuStreamBeginCapture_v2, stream, mode);
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, int mode) {
  return cuStreamBeginCapture_v2(per_thread(stream), mode);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, void *graph, const void *nodes, const void *edges, size_t count,
                                     int mode) {
  return BEGIN_CAPTURE(cuStreamBeginCaptureToGraph, stream, graph, nodes, edges, count, mode);
}

CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, void *graph, const void *nodes, const void *edges,
                                          size_t count, int mode) {
  return cuStreamBeginCaptureToGraph(per_thread(stream), graph, nodes, edges, count, mode);
}

CUresult cuStreamBeginRecaptureToGraph(CUstream stream, int mode, void *graph, void *callback, void *data) {
  return BEGIN_CAPTURE(cuStreamBeginRecaptureToGraph, stream, mode, graph, callback, data);
}

CUresult cuStreamBeginRecaptureToGraph_ptsz(CUstream stream, int mode, void *graph, void *callback, void *data) {
  return cuStreamBeginRecaptureToGraph(per_thread(stream), mode, graph, callback, data);
}

/* Some errors end the capture all the same, and some do not. */
CUresult cuStreamEndCapture(CUstream stream, void **graph) {
  CUresult result = DRIVER(cuStreamEndCapture, stream, graph);
  if (result == CUDA_SUCCESS || !driver_captures(stream)) capture_ended(stream);
  return result;
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, void **graph) {
  return cuStreamEndCapture(per_thread(stream), graph);
}
