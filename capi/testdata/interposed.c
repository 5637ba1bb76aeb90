/* A program on the driver's API, under `gpupolicy run --limit 256MiB`. It looks at
 * the pool through the C API, which so must be the same one. */

#include "client.h"

#define LIMIT (256 * MiB)

static CUcontext start(CUdevice device) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
  return context;
}

static CUstream new_stream(void) {
  CUstream stream;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

static bool is_pooled(CUdeviceptr ptr) {
  gpupolicy_block block = {.struct_size = sizeof block};
  return gpupolicy_find(GPUPOLICY_ALL_DEVICES, (void *)ptr, &block) == GPUPOLICY_OK;
}

static size_t room(void) {
  size_t free, total;
  OK(cuMemGetInfo_v2(&free, &total));
  CHECK(total == LIMIT);
  return free;
}

static CUmemoryPool new_pool(int handle_types) {
  struct {
    CUmemPoolProps kind;
    char reserved[64];
  } full = {{.type = CU_MEM_ALLOCATION_TYPE_PINNED, handle_types, {CU_MEM_LOCATION_TYPE_DEVICE, 0}}, ""};
  CUmemoryPool pool;
  OK(cuMemPoolCreate(&pool, &full.kind));
  return pool;
}

CASE(every_linked_call_is_served) {
  CUdeviceptr p[8];
  CUmemoryPool pool;
  size_t pitch;
  start(0);
  CHECK(!is_mapped("libgpupolicy-core"));
  OK(cuDeviceGetDefaultMemPool(&pool, 0));
  OK(cuMemAlloc_v2(&p[0], 1000));
  OK(cuMemAllocPitch_v2(&p[1], &pitch, 600, 10, 4));
  OK(cuMemAllocAsync(&p[2], 1000, NULL));
  OK(cuMemAllocAsync_ptsz(&p[3], 1000, NULL));
  OK(cuMemAllocFromPoolAsync(&p[4], 1000, pool, new_stream()));
  OK(cuMemAllocFromPoolAsync_ptsz(&p[5], 1000, new_pool(0), NULL));
  CHECK(pitch == 1024 && totals(0).live == 5000 + 10240 && fakecuda_get("allocations", 0) == 0);
  CHECK(stats_have("\"interposed\":{\"live_bytes\":15240"));
  for (int i = 0; i < 6; i++)
    OK(i % 3 == 0 ? cuMemFreeAsync(p[i], NULL) : i % 3 == 1 ? cuMemFreeAsync_ptsz(p[i], NULL) : cuMemFree_v2(p[i]));
  CHECK(totals(0).live == 0);
}

CASE(errors_are_the_drivers) {
  CUdeviceptr ptr;
  size_t pitch;
  CHECK(cuMemAlloc_v2(&ptr, 1) == CUDA_ERROR_NOT_INITIALIZED);
  OK(cuInit(0));
  CHECK(cuMemAlloc_v2(&ptr, 1) == 201); /* no context */
  start(0);
  CHECK(cuMemAlloc_v2(&ptr, 0) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemAlloc_v2(NULL, 1) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemAllocPitch_v2(&ptr, &pitch, 1, 1, 3) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemAllocPitch_v2(&ptr, &pitch, 1 << 20, SIZE_MAX / 2, 4) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuMemAllocAsync(&ptr, 0, NULL) == CUDA_SUCCESS && ptr == 0);
  CHECK(cuMemAllocAsync(&ptr, 1, (CUstream)&ptr) == 400); /* no such stream */
  CHECK(cuMemAlloc_v2(&ptr, LIMIT + 1) == CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemFree_v2(0));

  OK(cuMemAlloc_v2(&ptr, 4096));
  uint64_t frees = fakecuda_get("cuMemFree_v2", 0);
  CHECK(cuMemFree_v2(ptr + 512) == CUDA_ERROR_INVALID_VALUE);
  OK(cuMemFree_v2(ptr));
  CHECK(cuMemFree_v2(ptr) == CUDA_ERROR_INVALID_VALUE && cuMemFreeAsync(ptr, NULL) == CUDA_ERROR_INVALID_VALUE);
  CHECK(fakecuda_get("cuMemFree_v2", 0) == frees && fakecuda_get("cuMemFreeAsync", 0) == 0);
}

/* Work that is held up until the program's thread has begun to wait in a driver call. */
static struct {
  CUstream stream;
  const char *call;
  uint64_t calls;
} held;

static void *release_on_wait(void *unused) {
  while (fakecuda_get(held.call, 0) == held.calls) sched_yield();
  fakecuda_hold(held.stream, 0);
  return unused;
}

static CUstream write_after(const char *call, CUdeviceptr ptr) {
  pthread_t thread;
  held.stream = new_stream();
  held.call = call;
  held.calls = fakecuda_get(call, 0);
  OK(fakecuda_hold(held.stream, 1));
  OK(cuMemsetD8Async(ptr, 1, MiB, held.stream));
  OK(pthread_create(&thread, NULL, release_on_wait, NULL));
  return held.stream;
}

CASE(free_waits_for_queued_work) {
  CUdeviceptr ptr;
  start(0);
  OK(cuMemAlloc_v2(&ptr, MiB));
  CUstream stream = write_after("cuCtxSynchronize", ptr);
  OK(cuMemFree_v2(ptr));
  OK(cuStreamQuery(stream));
}

CASE(alloc_is_ready_for_every_stream) {
  CUdeviceptr ptr;
  start(0);
  OK(cuMemAllocAsync(&ptr, LIMIT, NULL));
  CUstream stream = write_after("cuStreamSynchronize", ptr);
  OK(cuMemFreeAsync(ptr, stream));
  OK(cuMemAlloc_v2(&ptr, LIMIT));
  OK(cuStreamQuery(stream));
}

CASE(a_destroyed_streams_work_is_waited_for) {
  CUdeviceptr ptr;
  start(0);
  CUstream gate = new_stream(), brief = new_stream();
  OK(cuMemAllocAsync(&ptr, LIMIT, gate));
  OK(fakecuda_hold(gate, 1));
  OK(cuMemFreeAsync(ptr, gate));
  OK(cuMemAllocAsync(&ptr, LIMIT, brief)); /* which now waits for the gate */
  OK(cuMemsetD8Async(ptr, 1, MiB, brief));
  uint64_t events = fakecuda_get("cuEventRecord", 0);
  OK(cuMemFreeAsync(ptr, brief));
  CHECK(fakecuda_get("cuEventRecord", 0) == events);
  OK(cuStreamDestroy_v2(brief));

  OK(cuMemAllocAsync_ptsz(&ptr, LIMIT, NULL));
  OK(cuMemsetD8Async(ptr, 2, MiB, CU_STREAM_PER_THREAD));
  OK(fakecuda_hold(gate, 0));
  OK(cuCtxSynchronize());
  CHECK(all_bytes(ptr, MiB, 2));
}

/* Every way to allocate and free, on streams that come and go. */
static void *churn(void *number) {
  unsigned char mine = (uintptr_t)number;
  start(0);
  for (int i = 0; i < 150; i++) {
    CUstream stream = i % 3 ? new_stream() : CU_STREAM_PER_THREAD;
    CUdeviceptr ptr;
    size_t size = 512 << (i + mine) % 13;
    OK(i % 5 ? cuMemAllocAsync(&ptr, size, stream) : cuMemAlloc_v2(&ptr, size));
    OK(cuMemsetD8Async(ptr, mine, size, stream));
    OK(cuStreamSynchronize(stream));
    CHECK(all_bytes(ptr, size, mine));
    OK(i % 7 ? cuMemFreeAsync(ptr, stream) : cuMemFree_v2(ptr));
    if (i % 3) OK(cuStreamDestroy_v2(stream));
  }
  return NULL;
}

CASE(threads_keep_their_bytes) {
  pthread_t threads[8];
  for (uintptr_t i = 0; i < 8; i++) OK(pthread_create(&threads[i], NULL, churn, (void *)i));
  for (int i = 0; i < 8; i++) OK(pthread_join(threads[i], NULL));
  CHECK(totals(0).frees == 1200 && totals(0).live == 0);
}

static uint64_t attribute(CUmemoryPool pool, int which) {
  uint64_t value;
  OK(cuMemPoolGetAttribute(pool, which, &value));
  return value;
}

CASE(questions_are_answered_for_the_pool) {
  CUdeviceptr ptr, gone, base;
  CUmemoryPool pool;
  size_t size, zero = 0;
  start(0);
  CHECK(room() == LIMIT);
  OK(cuDeviceGetDefaultMemPool(&pool, 0));
  OK(cuMemAllocAsync(&ptr, 48 * MiB, NULL));
  OK(cuMemAllocAsync(&gone, 32 * MiB, NULL));
  OK(cuMemFreeAsync(gone, NULL));
  CHECK(room() == LIMIT - 48 * MiB);

  OK(cuMemGetAddressRange_v2(&base, &size, ptr + 40 * MiB));
  CHECK(base == ptr && size == 48 * MiB);
  CHECK(cuMemGetAddressRange_v2(&base, &size, gone) == CUDA_ERROR_NOT_FOUND);
  OK(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, ptr + 1));
  CHECK(size == 48 * MiB);

  CHECK(attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) == 48 * MiB);
  CHECK(attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH) == 80 * MiB);
  OK(cuMemPoolTrimTo(pool, 80 * MiB));
  CHECK(attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) == 80 * MiB);
  OK(cuMemPoolTrimTo(pool, 0));
  OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &zero));
  CHECK(attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) == 48 * MiB);

  fakecuda_set("outside", fakecuda_get("memory", 0) - 64 * MiB);
  CHECK(room() == 16 * MiB);
}

static CUresult create(CUmemHandle *handle, size_t size) {
  struct {
    CUmemAllocationProp kind;
    char rest[16];
  } full = {{CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE, 0}}, ""};
  return cuMemCreate(handle, size, &full.kind, 0);
}

CASE(mapped_memory_counts_until_it_is_gone) {
  CUmemHandle handle, again;
  CUdeviceptr ptr, range;
  start(0);
  OK(cuMemAlloc_v2(&ptr, 192 * MiB));
  CHECK(create(&handle, 128 * MiB) == CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemFree_v2(ptr));
  CHECK(create(&handle, 3 * MiB) == CUDA_ERROR_INVALID_VALUE && room() == LIMIT);
  OK(create(&handle, 128 * MiB));
  CHECK(fakecuda_get("device_bytes", 0) <= LIMIT && stats_have("\"charged_bytes\":134217728"));

  OK(cuMemAddressReserve(&range, 256 * MiB, 0, 0, 0));
  OK(cuMemMap(range, 128 * MiB, 0, handle, 0));
  OK(cuMemMap(range + 128 * MiB, 128 * MiB, 0, handle, 0));
  OK(cuMemRelease(handle));
  CHECK(cuMemAlloc_v2(&ptr, 192 * MiB) == CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemRetainAllocationHandle(&again, (void *)range));
  OK(cuMemUnmap(range, 256 * MiB));
  CHECK(room() == 128 * MiB);
  OK(cuMemRelease(again));
  CHECK(room() == LIMIT);
}

CASE(the_cache_gives_way_on_a_full_card) {
  CUmemHandle handle;
  CUdeviceptr ptr;
  start(0);
  OK(gpupolicy_swap("lazyinit", (const char *[]){"headroom=0", NULL}));
  OK(cuMemAlloc_v2(&ptr, 64 * MiB));
  OK(cuMemFree_v2(ptr));
  fakecuda_set("outside", fakecuda_get("memory", 0) - 96 * MiB);
  OK(create(&handle, 64 * MiB));
  CHECK(totals(0).held == 0);
  CHECK(create(&handle, 64 * MiB) == CUDA_ERROR_OUT_OF_MEMORY && stats_have("\"charged_bytes\":67108864"));
}

CASE(the_cache_gives_way_during_a_capture) {
  CUdeviceptr ptr;
  size_t pitch;
  void *graph;
  start(0);
  OK(gpupolicy_swap("lazyinit", (const char *[]){"headroom=0", NULL}));
  OK(cuMemAlloc_v2(&ptr, 64 * MiB));
  OK(cuMemFree_v2(ptr));
  fakecuda_set("outside", fakecuda_get("memory", 0) - 96 * MiB);
  CUstream stream = new_stream();
  OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  OK(cuMemAllocPitch_v2(&ptr, &pitch, MiB, 64, 4));
  OK(cuStreamEndCapture(stream, &graph));
}

CASE(exportable_pools_stay_the_drivers) {
  CUdeviceptr named, current;
  start(0);
  CUmemoryPool pool = new_pool(1);
  OK(cuMemAllocFromPoolAsync(&named, 16 * MiB, pool, NULL));
  OK(cuDeviceSetMemPool(0, pool));
  OK(cuMemAllocAsync(&current, 16 * MiB, NULL));
  CHECK(!is_pooled(named) && !is_pooled(current) && room() == LIMIT - 32 * MiB);
  CHECK(attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) == 32 * MiB);
  OK(cuMemFreeAsync(named, NULL));
  OK(cuMemFree_v2(current));
  CHECK(room() == LIMIT && fakecuda_get("allocations", 0) == 0);
}

CASE(captures_are_not_broken) {
  CUdeviceptr before, inside, beside;
  void *graph;
  start(0);
  CUstream stream = new_stream(), other = new_stream();
  OK(cuMemAllocAsync(&before, 32 * MiB, stream));
  OK(cuMemAllocAsync(&beside, 32 * MiB, stream));
  OK(cuMemFreeAsync(beside, stream));
  OK(cuStreamBeginCapture_v2(stream, 0));
  CHECK(cuStreamBeginCapture_v2(stream, 0) != CUDA_SUCCESS);
  OK(cuMemAllocAsync(&inside, MiB, stream));
  OK(cuMemAllocAsync(&beside, 48 * MiB, other));
  CHECK(!is_pooled(inside) && is_pooled(beside));
  OK(cuMemFreeAsync(inside, stream));
  OK(cuMemFreeAsync(beside, other));
  OK(cuMemFree_v2(before));
  CHECK(is_pooled(before) && cuMemFree_v2(before) == CUDA_ERROR_INVALID_VALUE);
  OK(cuStreamEndCapture(stream, &graph));
  CHECK(totals(0).live == 0);

  /* However a capture ends, the pool serves again. */
  OK(cuStreamBeginCapture_v2_ptsz(NULL, 0));
  CHECK(cuCtxSynchronize() != CUDA_SUCCESS && cuStreamEndCapture_ptsz(NULL, &graph) != CUDA_SUCCESS);
  CHECK(cuStreamBeginCapture_v2(NULL, 0) != CUDA_SUCCESS);
  OK(cuStreamBeginCapture_v2(other, 0));
  OK(cuStreamDestroy_v2(other));
  OK(cuMemAlloc_v2(&inside, LIMIT));
  CHECK(is_pooled(inside));
}

CASE(peers_get_access) {
  CUdeviceptr ptr[3];
  CUcontext contexts[3];
  CUmemoryPool pool;
  fakecuda_set("devices", 3);
  for (int device = 2; device >= 0; device--) {
    contexts[device] = start(device);
    OK(cuMemAlloc_v2(&ptr[device], MiB));
    CHECK(totals(device).live == MiB);
  }
  CHECK(cuMemsetD8Async(ptr[1], 1, MiB, NULL) != CUDA_SUCCESS && cuMemsetD8Async(ptr[2], 1, MiB, NULL) != CUDA_SUCCESS);
  OK(cuCtxEnablePeerAccess(contexts[1], 0));
  OK(cuDeviceGetDefaultMemPool(&pool, 2));
  OK(cuMemPoolSetAccess(pool, &(CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, 0}, 3}, 1));
  OK(cuMemsetD8Async(ptr[2], 1, MiB, NULL));
  OK(cuMemFreeAsync(ptr[2], NULL)); /* on another device's stream */

  CUstream stream = write_after("cuCtxSynchronize", ptr[1]);
  OK(cuCtxSetCurrent(contexts[1]));
  OK(cuMemFree_v2(ptr[1]));
  OK(cuStreamQuery(stream));
  CHECK(totals(1).live == 0 && totals(2).live == 0);
}

CASE(other_contexts_meet_the_limit) {
  CUcontext other;
  CUdeviceptr first, second;
  char handle[64];
  OK(cuInit(0));
  OK(cuCtxCreate_v2(&other, 0, 0));
  OK(cuMemAlloc_v2(&first, 128 * MiB));
  OK(cuIpcGetMemHandle(handle, first));
  CHECK(cuMemAlloc_v2(&second, 192 * MiB) == CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemFree_v2(first));
  OK(cuMemAlloc_v2(&second, 192 * MiB));
  OK(cuCtxDestroy_v2(other));
  start(0);
  CHECK(room() == LIMIT);
}

CASE(reset_frees_what_the_context_owned) {
  CUdeviceptr owned, ordered;
  start(0);
  OK(cuDevicePrimaryCtxReset_v2(0));
  CHECK(fakecuda_get("contexts", 0) == 0); /* with no pool, it is the driver's */
  start(0);
  OK(cuMemAlloc_v2(&owned, 64 * MiB));
  OK(cuMemAllocAsync(&ordered, 16 * MiB, NULL));
  OK(cuDevicePrimaryCtxReset_v2(0));
  CHECK(!is_pooled(owned) && is_pooled(ordered) && totals(0).held == 16 * MiB);
  OK(cuMemAlloc_v2(&owned, 64 * MiB));
  OK(cuMemFree_v2(owned));
}

CASE(a_free_after_a_fault_gets_the_drivers_error) {
  const CUresult illegal_address = 700;
  CUdeviceptr ptr;
  start(0);
  OK(cuMemAlloc_v2(&ptr, MiB));
  fakecuda_fail("*", 1, -1, illegal_address);
  CHECK(cuMemFree_v2(ptr) == illegal_address && is_pooled(ptr));
}

static CUdeviceptr inherited;

static void allocate_and_vanish(void) {
  start(0);
  OK(cuMemAlloc_v2(&inherited, 3 * MiB));
  CHECK(is_pooled(inherited));
  _exit(0);
}

static void use_inherited(void) {
  CUdeviceptr ptr;
  CHECK(cuMemAlloc_v2(&ptr, 1) == CUDA_ERROR_NOT_INITIALIZED &&
        cuMemAllocAsync(&ptr, 1, NULL) == CUDA_ERROR_NOT_INITIALIZED);
  OK(cuMemFree_v2(inherited));
  OK(cuMemFreeAsync(inherited, NULL));
  CHECK(!is_pooled(inherited) && strstr(gpupolicy_error(), "forked"));
}

CASE(forked_children) {
  CHECK(in_child(allocate_and_vanish) == 0);
  start(0);
  OK(cuMemAlloc_v2(&inherited, MiB));
  CHECK(in_child(use_inherited) == 0);
  OK(system("exit 0"));
  OK(cuMemFree_v2(inherited));
}

CASE(only_a_context) { start(0); }
