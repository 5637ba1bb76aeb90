/* What programs expect of the driver's own memory, under `gpupolicy run --policy spill --limit 256MiB` on two cards. */

#include "client.h"

CUresult cuMemcpy(CUdeviceptr, CUdeviceptr, size_t);
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, size_t, CUstream);
CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *, CUstream);
CUresult cuMemcpy3D_v2(const CUDA_MEMCPY3D *);
CUresult cuMemGetDefaultMemPool(CUmemoryPool *, const CUmemLocation *, int);

static CUcontext use(CUdevice device) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
  return context;
}

static CUdeviceptr filled(CUdevice device, size_t size, int byte) {
  CUdeviceptr ptr;
  use(device);
  OK(cuMemAlloc_v2(&ptr, size));
  memset((void *)ptr, byte, size < MiB ? size : MiB);
  return ptr;
}

static CUstream new_stream(void) {
  CUstream stream;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

/* Both forms of the call must agree. */
static uint64_t attribute(int which, CUdeviceptr ptr) {
  uint64_t alone = 0, listed = 0;
  OK(cuPointerGetAttribute(&alone, which, ptr));
  OK(cuPointerGetAttributes(1, &which, (void *[]){&listed}, ptr));
  CHECK(alone == listed);
  return alone;
}

#define ATTRIBUTE(name, ptr) attribute(CU_POINTER_ATTRIBUTE_##name, ptr)

CASE(a_block_has_one_id_that_no_other_has) {
  CUdeviceptr large = filled(0, 100 * MiB, 0), small = filled(0, 512, 0), next = filled(0, 512, 0);
  uint64_t id = ATTRIBUTE(BUFFER_ID, large), small_id = ATTRIBUTE(BUFFER_ID, small);
  CHECK(id == ATTRIBUTE(BUFFER_ID, large + 100 * MiB - 1) && id != small_id);
  CHECK(small_id != ATTRIBUTE(BUFFER_ID, next));
  OK(cuMemFree_v2(small));
  CHECK(filled(0, 512, 0) == small && ATTRIBUTE(BUFFER_ID, small) != small_id);
  CHECK(ATTRIBUTE(BUFFER_ID, filled(1, 100 * MiB, 0)) != id);
}

CASE(a_pool_that_an_adapter_opens_after_the_context_is_known_here) {
  void *ptr;
  use(0);
  CHECK(gpupolicy_alloc(&(gpupolicy_request){.struct_size = sizeof(gpupolicy_request), .size = 40 * MiB}, &ptr) == GPUPOLICY_OK);
  CHECK(ATTRIBUTE(RANGE_SIZE, (CUdeviceptr)ptr + 20 * MiB) == 40 * MiB);
}

CASE(a_block_on_the_host_is_still_its_cards) {
  CUcontext owner = use(1);
  CUdeviceptr first = filled(1, 200 * MiB, 0), second = filled(1, 200 * MiB, 0);
  CHECK(fakecuda_get("host_bytes", 0) >= 144 * MiB);
  use(0);
  for (size_t offset = 0; offset < 200 * MiB; offset += 8 * MiB) {
    for (int i = 0; i < 2; i++) {
      CUdeviceptr base = i ? second : first, at = base + offset;
      void *host;
      CHECK(ATTRIBUTE(MEMORY_TYPE, at) == CU_MEMORYTYPE_DEVICE && ATTRIBUTE(DEVICE_ORDINAL, at) == 1);
      CHECK(ATTRIBUTE(CONTEXT, at) == (uintptr_t)owner);
      CHECK(ATTRIBUTE(RANGE_START_ADDR, at) == base && ATTRIBUTE(RANGE_SIZE, at) == 200 * MiB);
      CHECK(cuPointerGetAttribute(&host, CU_POINTER_ATTRIBUTE_HOST_POINTER, at) == CUDA_ERROR_INVALID_VALUE);
    }
  }
}

static unsigned flags_of(CUdevice device) {
  unsigned flags;
  use(device);
  OK(cuCtxGetFlags(&flags));
  return flags;
}

CASE(sync_memops_is_kept_by_the_blocks_context) {
  const unsigned on = 1, blocking_sync = 4;
  CUdeviceptr ptr = filled(1, MiB, 0), other = filled(1, MiB, 0);
  OK(cuCtxSetFlags(blocking_sync));
  use(0);
  CHECK(!ATTRIBUTE(SYNC_MEMOPS, ptr));
  uint64_t waits = fakecuda_get("cuStreamSynchronize", 0);
  for (int i = 0; i < 2; i++) OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, ptr + 9));
  CHECK(fakecuda_get("cuStreamSynchronize", 0) == waits + 1);
  CHECK(ATTRIBUTE(SYNC_MEMOPS, ptr) && !ATTRIBUTE(SYNC_MEMOPS, other));
  CHECK(flags_of(0) == 0 && flags_of(1) == (blocking_sync | CU_CTX_SYNC_MEMOPS));
}

CASE(copies_between_cards_need_no_peer_access) {
  fakecuda_set("no_peers", 1);
  CUdeviceptr ones = filled(0, MiB, 1), twos = filled(0, MiB, 2), there = filled(1, MiB, 0);
  OK(cuMemcpy(there, ones, MiB));
  CHECK(all_bytes(there, MiB, 1));

  CUresult (*copy)(CUdeviceptr, CUdeviceptr, size_t, CUstream);
  OK(cuGetProcAddress("cuMemcpyDtoDAsync", (void **)&copy, 12000, 0));
  CUstream stream = new_stream();
  OK(fakecuda_hold(stream, 1));
  OK(copy(there, twos, MiB, stream));
  CHECK(all_bytes(there, MiB, 1));
  OK(fakecuda_hold(stream, 0));
  OK(cuStreamSynchronize(stream));
  CHECK(all_bytes(there, MiB, 2));
}

CASE(so_do_copies_of_rectangles_and_boxes) {
  CUdeviceptr from = filled(0, MiB, 0), to = filled(1, MiB, 0);
  unsigned char *source = (void *)from, *target = (void *)to;
  for (int i = 0; i < 256; i++) source[i] = i;
  CUstream stream = new_stream();
  CUDA_MEMCPY2D rectangle = {{.x = 1, .y = 2, .type = CU_MEMORYTYPE_UNIFIED, .address = from, .pitch = 16},
                             {.y = 1, .type = CU_MEMORYTYPE_DEVICE, .address = to, .pitch = 3}, 2, 2};
  OK(cuMemcpy2DAsync_v2(&rectangle, stream));
  OK(cuStreamSynchronize(stream));
  CHECK(memcmp(target, (unsigned char[]){0, 0, 0, 33, 34, 0, 49, 50, 0}, 9) == 0);

  CUDA_MEMCPY3D box = {{.z = 1, .type = CU_MEMORYTYPE_DEVICE, .address = from, .pitch = 16, .height = 4},
                       {.type = CU_MEMORYTYPE_DEVICE, .address = to, .pitch = 1, .height = 2}, 1, 2, 2};
  OK(cuMemcpy3D_v2(&box));
  CHECK(memcmp(target, (unsigned char[]){64, 80, 128, 144}, 4) == 0);
}

CASE(other_refused_copies_stay_refused) {
  CUdeviceptr here = filled(0, MiB, 0), near = filled(0, MiB, 0), there = filled(1, MiB, 0);
  void *graph;
  CHECK(cuMemcpy(near, here, 1024 * MiB) == CUDA_ERROR_INVALID_VALUE);
  CUstream stream = new_stream();
  OK(cuStreamBeginCapture_v2(stream, 0));
  CHECK(cuMemcpyDtoDAsync_v2(there, here, MiB, stream) == CUDA_ERROR_INVALID_VALUE);
  OK(cuStreamEndCapture(stream, &graph));
  CHECK(fakecuda_get("cuMemcpyPeer", 0) + fakecuda_get("cuMemcpyPeerAsync", 0) == 0);
}

CASE(a_recapture_is_a_capture) {
  CUdeviceptr ptr = filled(0, MiB, 0), inside;
  CUstream stream = new_stream();
  void *graph;
  OK(cuStreamBeginCapture_v2(stream, 0));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuStreamBeginRecaptureToGraph(stream, 0, graph, NULL, NULL));
  OK(cuMemAllocAsync(&inside, MiB, stream));
  OK(cuMemFree_v2(ptr));
  CHECK(fakecuda_get("allocations", 0) == 1);
  OK(cuStreamEndCapture(stream, &graph));
  CHECK(stats_have("\"gated\":true"));
}

static void expect_charge(CUmemoryPool pool, const char *stats) {
  CUdeviceptr ptr;
  OK(cuMemAllocFromPoolAsync(&ptr, 2 * MiB, pool, NULL));
  CHECK(totals(1).live == 0 && stats_have(stats));
}

CASE(the_newest_kinds_of_memory_meet_the_limit) {
  const CUmemLocation domain = {CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN, 1 | 3 << 8};
  struct {
    CUmemAllocationProp head;
    char rest[16];
  } page = {{CU_MEM_ALLOCATION_TYPE_PINNED, 0, domain}, ""};
  CUmemHandle handle;
  CUmemoryPool pool;
  use(1);
  OK(cuMemCreate(&handle, 2 * MiB, &page.head, 0));
  CHECK(stats_have("\"charged_bytes\":2097152"));

  OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = domain}));
  expect_charge(pool, "\"charged_bytes\":4194304");
  OK(cuMemGetDefaultMemPool(&pool, &domain, CU_MEM_ALLOCATION_TYPE_PINNED));
  expect_charge(pool, "\"charged_bytes\":6291456");

  enum { RDMA_CAPABLE = 10 };
  CUmemPoolProps rdma = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE, 1}, .wishes[RDMA_CAPABLE] = 1};
  OK(cuMemPoolCreate(&pool, &rdma));
  expect_charge(pool, "\"charged_bytes\":8388608");
}
