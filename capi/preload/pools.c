/* The driver's stream-ordered pools. Ours stands in for each that is plain device memory. */
#include <string.h>

#include "preload.h"

/* Those that the program created. With no slot left, a pool stays the driver's. */
static struct {
  _Atomic CUmemoryPool pool;
  atomic_int device; /* -1 for memory elsewhere */
  atomic_bool plain;
} created[256];

static _Atomic CUmemoryPool defaults[MAX_DEVICES];

static bool is_default(CUmemoryPool pool, CUdevice device) {
  CUmemoryPool found = defaults[device];
  if (!found && DRIVER(cuDeviceGetDefaultMemPool, &found, device) == CUDA_SUCCESS) defaults[device] = found;
  return pool == found;
}

/* For a pool that the program did not create, such as a locality domain's default one. Older drivers do not tell. */
static CUdevice ask_for_device(CUmemoryPool pool) {
  int type;
  CUmemLocation location;
  bool told = DRIVER(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_ALLOCATION_TYPE, &type) == CUDA_SUCCESS &&
              DRIVER(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_LOCATION_TYPE, &location.type) == CUDA_SUCCESS &&
              DRIVER(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_LOCATION_ID, &location.id) == CUDA_SUCCESS;
  return told && type == CU_MEM_ALLOCATION_TYPE_PINNED ? device_at(location) : -1;
}

static CUdevice look_up(CUmemoryPool pool, bool *plain) {
  *plain = false;
  if (!pool) return -1;
  for (size_t i = 0; i < COUNT(created); i++) {
    if (created[i].pool != pool) continue;
    *plain = created[i].plain;
    return created[i].device;
  }
  int count = 0;
  DRIVER(cuDeviceGetCount, &count);
  for (CUdevice device = 0; device < count && device < MAX_DEVICES; device++) {
    if ((*plain = is_default(pool, device))) return device;
  }
  return ask_for_device(pool);
}

CUdevice device_of_pool(CUmemoryPool pool) {
  bool plain;
  return look_up(pool, &plain);
}

/* -1 for a pool that stays the driver's. */
static CUdevice device_served(CUmemoryPool pool) {
  bool plain;
  CUdevice device = look_up(pool, &plain);
  return plain ? device : -1;
}

bool serves_pool(CUmemoryPool pool, CUdevice device) {
  return pool && (pool == defaults[device] || device_served(pool) == device);
}

static bool is_plain(const CUmemPoolProps *kind) {
  static const CUmemPoolProps none;
  return kind->type == CU_MEM_ALLOCATION_TYPE_PINNED && kind->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
         !kind->handle_types && memcmp(kind->wishes, none.wishes, sizeof none.wishes) == 0;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *kind) {
  CUresult result = DRIVER(cuMemPoolCreate, pool, kind);
  for (size_t i = 0; result == CUDA_SUCCESS && i < COUNT(created); i++) {
    CUmemoryPool none = NULL;
    if (!atomic_compare_exchange_strong(&created[i].pool, &none, *pool)) continue;
    created[i].device = kind->type == CU_MEM_ALLOCATION_TYPE_PINNED ? device_at(kind->location) : -1;
    created[i].plain = is_plain(kind);
    break;
  }
  return result;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  for (size_t i = 0; i < COUNT(created); i++) {
    if (pool && created[i].pool == pool) created[i].pool = NULL;
  }
  return DRIVER(cuMemPoolDestroy, pool);
}

/* The core, if there is one and it stands in for this pool. */
static const core_table *core_behind(CUmemoryPool pool, CUdevice *device) {
  const core_table *core = core_if_loaded();
  return core && (*device = device_served(pool)) >= 0 ? core : NULL;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, int attribute, void *value) {
  CUdevice device;
  CUresult result = DRIVER(cuMemPoolGetAttribute, pool, attribute, value);
  const core_table *core = result == CUDA_SUCCESS ? core_behind(pool, &device) : NULL;
  if (!core) return result;
  gpupolicy_totals totals = {0};
  core->totals(device, &totals);
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) *(uint64_t *)value = totals.held;
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) *(uint64_t *)value = totals.peak_held;
  if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT) *(uint64_t *)value = totals.live;
  if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) *(uint64_t *)value = totals.peak_live;
  return result;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, int attribute, void *value) {
  CUdevice device;
  CUresult result = DRIVER(cuMemPoolSetAttribute, pool, attribute, value);
  bool resets = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH;
  const core_table *core = result == CUDA_SUCCESS && resets ? core_behind(pool, &device) : NULL;
  return core ? to_result(ACT(core, CORE_RESET_PEAKS, device, 0)) : result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t least_kept) {
  CUdevice device;
  CUresult result = DRIVER(cuMemPoolTrimTo, pool, least_kept);
  const core_table *core = result == CUDA_SUCCESS ? core_behind(pool, &device) : NULL;
  if (!core) return result;
  gpupolicy_totals totals = {0};
  core->totals(device, &totals);
  /* A trim takes all of the cache, so it would keep too little of any that is asked for. */
  return least_kept <= totals.live ? to_result(ACT(core, CORE_TRIM, device, 0)) : result;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *grants, size_t count) {
  CUresult result = DRIVER(cuMemPoolSetAccess, pool, grants, count);
  CUdevice device = result == CUDA_SUCCESS ? device_served(pool) : -1;
  for (size_t i = 0; device >= 0 && i < count && result == CUDA_SUCCESS; i++) {
    if (grants[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) result = allow_peer(device, device_at(grants[i].location));
  }
  return result;
}
