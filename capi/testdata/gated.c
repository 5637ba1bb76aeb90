/* A program that makes no promise, under `gpupolicy run --policy spill` on a card of 1 GiB. */
#include <stdatomic.h>

#include "client.h"

CUresult cuModuleLoadData(void **module, const void *image);
CUresult cuModuleGetFunction(void **function, void *module, const char *name);
CUresult cuLaunchKernel(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream,
                        void **parameters, void **extra);
CUresult cuLaunchHostFunc(CUstream, void (*)(void *), void *);
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size);
CUresult cuGraphInstantiateWithFlags(void **runnable, void *graph, uint64_t flags);
CUresult cuGraphLaunch(void *runnable, CUstream);

#define AWAIT(condition) \
  while (!(condition)) usleep(1000)

enum { WORDS = 1024 };

static CUcontext context;
static void *add_one;

static void start(void) {
  void *module;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  OK(cuModuleLoadData(&module, ""));
  OK(cuModuleGetFunction(&add_one, module, "add_one"));
}

static CUstream new_stream(void) {
  CUstream stream;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

static CUdeviceptr new_counters(size_t size) {
  CUdeviceptr ptr;
  OK(cuMemAlloc_v2(&ptr, size));
  OK(cuMemsetD8Async(ptr, 0, WORDS * 4, NULL));
  OK(cuStreamSynchronize(NULL));
  return ptr;
}

static CUresult count(CUdeviceptr counters, CUstream stream) {
  uint64_t words = WORDS;
  return cuLaunchKernel(add_one, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&counters, &words}, NULL);
}

static void expect_count(CUdeviceptr counters, uint32_t want) {
  uint32_t got[WORDS];
  OK(cuCtxSynchronize());
  OK(cuMemcpyDtoH_v2(got, counters, sizeof got));
  for (int i = 0; i < WORDS; i++) CHECK(got[i] == want);
  CHECK(fakecuda_get("illegal_accesses", 0) == 0);
}

/* Leaves the pool a cache, and the card no room. */
static void fill_the_card(void) {
  OK(cuMemFree_v2(new_counters(128 * MiB)));
  CHECK(totals(0).held >= 128 * MiB);
  fakecuda_set("outside", 1024 * MiB - fakecuda_get("device_bytes", 0));
}

#define GETS_ROOM(symbol, call)                                    \
  do {                                                             \
    fill_the_card();                                               \
    fakecuda_fail(symbol, 1, 1, CUDA_ERROR_OUT_OF_MEMORY);         \
    OK(call);                                                      \
    CHECK(fakecuda_get("faults", 0) && totals(0).held < 128 * MiB); \
    fakecuda_set("outside", 0);                                    \
  } while (0)

CASE(refused_calls_get_room) {
  void *module, *graph, *runnable;
  CUcontext own;
  start();
  CUstream stream = new_stream();
  CUdeviceptr counters = new_counters(MiB);
  OK(cuStreamBeginCapture_v2(stream, 0));
  OK(count(counters, stream));
  OK(cuStreamEndCapture(stream, &graph));
  GETS_ROOM("cuModuleLoadData", cuModuleLoadData(&module, ""));
  GETS_ROOM("cuLaunchKernel", count(counters, stream));
  GETS_ROOM("cuGraphInstantiateWithFlags", cuGraphInstantiateWithFlags(&runnable, graph, 0));
  GETS_ROOM("cuGraphLaunch", cuGraphLaunch(runnable, stream));
  expect_count(counters, 2);
  GETS_ROOM("cuCtxCreate_v2", cuCtxCreate_v2(&own, 0, 0));
}

CASE(a_refusal_that_lasts_is_passed_on) {
  start();
  CUdeviceptr counters = new_counters(MiB);
  fill_the_card();
  fakecuda_fail("cuLaunchKernel", 1, -1, CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(count(counters, NULL) == CUDA_ERROR_OUT_OF_MEMORY);
  expect_count(counters, 0);
}

CASE(a_captured_launch_is_not_made_again) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr counters = new_counters(MiB);
  fill_the_card();
  OK(cuStreamBeginCapture_v2(stream, 0));
  fakecuda_fail("cuLaunchKernel", 1, 1, CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(count(counters, stream) == CUDA_ERROR_OUT_OF_MEMORY);
}

CASE(a_free_waits_for_an_earlier_context) {
  CUcontext own;
  OK(cuInit(0));
  OK(cuCtxCreate_v2(&own, 0, 0));
  CUstream stream = new_stream();
  start();
  CUdeviceptr counters = new_counters(MiB);
  OK(cuCtxSetCurrent(own));
  OK(count(counters, stream));
  OK(cuCtxSetCurrent(context));
  OK(cuMemFree_v2(counters));
  OK(cuStreamQuery(stream));
  OK(cuCtxDestroy_v2(own));
  OK(cuMemFree_v2(new_counters(MiB)));
}
