// The stream-ordered allocator. Its pools cache nothing: reserved equals used.
#include "fake.h"

enum { RESERVED = 5, RESERVED_HIGH, USED, USED_HIGH, FIRST_OF_64_BITS = 4 };
enum { ALLOCATION_TYPE = 9, LOCATION_ID = 11, LOCATION_TYPE };
enum { PINNED = 1 };

typedef struct {
	int type, handle_types;
	CUmemLocation location;
} CUmemPoolProps;

static struct pool default_pools[MOST_DEVICES];
static CUmemoryPool chosen_pools[MOST_DEVICES];

static struct pool fresh_pool(CUdevice device) {
	return (struct pool){.device = device, .alive = true, .users = 1u << device, .attributes = {0, 1, 1, 1},
			     .location = {LOCATION_DEVICE, device}};
}

static CUmemoryPool default_pool(CUdevice device) {
	if (!default_pools[device].alive) default_pools[device] = fresh_pool(device);
	return &default_pools[device];
}

static CUmemoryPool current_pool(CUdevice device) { return chosen_pools[device] ? chosen_pools[device] : default_pool(device); }

static CUresult check_pool(CUmemoryPool pool) { return pool && pool->alive ? OK : INVALID_VALUE; }

void pool_account(CUmemoryPool pool, int64_t change) {
	for (int now = RESERVED; now <= USED; now += 2) {
		pool->attributes[now] += (uint64_t)change;
		if (pool->attributes[now] > pool->attributes[now + 1]) pool->attributes[now + 1] = pool->attributes[now];
	}
}

API(cuDeviceGetDefaultMemPool, CUmemoryPool *pool, CUdevice device) {
	ENTER(cuDeviceGetDefaultMemPool, NEEDS_INIT);
	TRY(check_device(device));
	*pool = default_pool(device);
	return OK;
}

API(cuDeviceGetMemPool, CUmemoryPool *pool, CUdevice device) {
	ENTER(cuDeviceGetMemPool, NEEDS_INIT);
	TRY(check_device(device));
	*pool = current_pool(device);
	return OK;
}

API(cuDeviceSetMemPool, CUdevice device, CUmemoryPool pool) {
	ENTER(cuDeviceSetMemPool, NEEDS_INIT);
	TRY(check_pool(pool));
	if (pool->device != device) return INVALID_VALUE;
	chosen_pools[device] = pool;
	return OK;
}

static CUresult make_pool(CUmemoryPool *pool, CUmemLocation location) {
	CUmemLocation card = whole_device(location);
	if (card.type != LOCATION_DEVICE) return NOT_SUPPORTED;
	TRY(check_device(card.id));
	*pool = zalloc(sizeof **pool);
	**pool = fresh_pool(card.id);
	(*pool)->location = location;
	return OK;
}

API(cuMemPoolCreate, CUmemoryPool *pool, const CUmemPoolProps *properties) {
	ENTER(cuMemPoolCreate, NEEDS_INIT);
	return make_pool(pool, properties->location);
}

// Unlike a real driver's, a locality domain's is new each time.
API(cuMemGetDefaultMemPool, CUmemoryPool *pool, const CUmemLocation *location, int type) {
	ENTER(cuMemGetDefaultMemPool, NEEDS_INIT);
	return location->type == LOCATION_DOMAIN && type == PINNED ? make_pool(pool, *location) : NOT_SUPPORTED;
}

// The struct stays, as allocations may outlive their pool.
API(cuMemPoolDestroy, CUmemoryPool pool) {
	ENTER(cuMemPoolDestroy, NEEDS_INIT);
	TRY(check_pool(pool));
	if (pool == default_pool(pool->device)) return INVALID_VALUE;
	if (chosen_pools[pool->device] == pool) chosen_pools[pool->device] = NULL;
	pool->alive = false;
	return OK;
}

API(cuMemPoolGetAttribute, CUmemoryPool pool, int attribute, void *value) {
	ENTER(cuMemPoolGetAttribute, NEEDS_INIT);
	TRY(check_pool(pool));
	if (attribute == ALLOCATION_TYPE) *(int *)value = PINNED;
	else if (attribute == LOCATION_ID) *(int *)value = pool->location.id;
	else if (attribute == LOCATION_TYPE) *(int *)value = pool->location.type;
	else if (attribute < 1 || attribute > USED_HIGH) return INVALID_VALUE;
	else if (attribute < FIRST_OF_64_BITS) *(int *)value = (int)pool->attributes[attribute];
	else *(uint64_t *)value = pool->attributes[attribute];
	return OK;
}

API(cuMemPoolSetAttribute, CUmemoryPool pool, int attribute, void *value) {
	ENTER(cuMemPoolSetAttribute, NEEDS_INIT);
	TRY(check_pool(pool));
	if (attribute < 1 || attribute > USED_HIGH || attribute == RESERVED || attribute == USED) return INVALID_VALUE;
	uint64_t wanted = attribute < FIRST_OF_64_BITS ? (uint64_t)*(int *)value : *(uint64_t *)value;
	if (attribute == RESERVED_HIGH || attribute == USED_HIGH) {
		if (wanted != 0) return INVALID_VALUE;
		wanted = pool->attributes[attribute - 1];
	}
	pool->attributes[attribute] = wanted;
	return OK;
}

API(cuMemPoolTrimTo, CUmemoryPool pool, size_t keep) {
	ENTER(cuMemPoolTrimTo, NEEDS_INIT);
	(void)keep;
	return check_pool(pool);
}

API(cuMemPoolSetAccess, CUmemoryPool pool, const CUmemAccessDesc *list, size_t count) {
	ENTER(cuMemPoolSetAccess, NEEDS_INIT);
	TRY(check_pool(pool));
	for (size_t i = 0; i < count; i++) {
		CUdevice user = list[i].location.id;
		TRY(check_device(user));
		if (settings.no_peers && user != pool->device) return INVALID_DEVICE;
		pool->users = list[i].flags ? pool->users | 1u << user : pool->users & ~(1u << user);
	}
	return OK;
}

static CUresult allocate_from(CUdeviceptr *at, size_t size, CUmemoryPool pool) {
	if (!at) return INVALID_VALUE;
	*at = 0;
	return size == 0 ? OK : allocate(at, size, (struct allocation){.pool = pool, .device = pool->device});
}

API(cuMemAllocAsync, CUdeviceptr *at, size_t size, CUstream handle) {
	ENTER(cuMemAllocAsync, NEEDS_INIT);
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	return allocate_from(at, size, current_pool(stream->context->device));
}

API(cuMemAllocFromPoolAsync, CUdeviceptr *at, size_t size, CUmemoryPool pool, CUstream handle) {
	ENTER(cuMemAllocFromPoolAsync, NEEDS_INIT);
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	TRY(check_pool(pool));
	return allocate_from(at, size, pool);
}

static CUresult free_in_order(CUcontext context, const uint64_t *args) {
	(void)context;
	struct allocation *allocation = allocation_at(args[0]);
	if (allocation) deallocate(allocation);
	return OK;
}

// Memory freed in a capture stays with the graph, which may run many times.
API(cuMemFreeAsync, CUdeviceptr at, CUstream handle) {
	ENTER(cuMemFreeAsync, NEEDS_INIT);
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	if (at != 0 && !allocation_at(at)) return INVALID_VALUE;
	return at == 0 || stream->capture ? OK : submit(handle, (struct work){.run = free_in_order, .args = {at}});
}

API(cuMemAllocAsync_ptsz, CUdeviceptr *at, size_t size, CUstream handle) { return cuMemAllocAsync(at, size, PER_THREAD(handle)); }

API(cuMemAllocFromPoolAsync_ptsz, CUdeviceptr *at, size_t size, CUmemoryPool pool, CUstream handle) {
	return cuMemAllocFromPoolAsync(at, size, pool, PER_THREAD(handle));
}

API(cuMemFreeAsync_ptsz, CUdeviceptr at, CUstream handle) { return cuMemFreeAsync(at, PER_THREAD(handle)); }
