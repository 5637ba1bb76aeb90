// The driver's own allocator, and questions about pointers.
#include "fake.h"

#include <sys/mman.h>
#include <unistd.h>

static void *allocations;
static struct allocation *newest;

static uint64_t round_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

CUresult allocate(CUdeviceptr *at, uint64_t size, struct allocation like) {
	if (!at || size == 0) return INVALID_VALUE;
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (memory == MAP_FAILED) return OUT_OF_MEMORY;
	if (!like.on_host && take_memory(like.device, round_up(size, 512)) != OK) {
		munmap(memory, size);
		return OUT_OF_MEMORY;
	}
	if (like.pool) pool_account(like.pool, (int64_t)size);

	struct allocation *allocation = zalloc(sizeof *allocation);
	*allocation = like;
	allocation->range = (struct range){(CUdeviceptr)memory, size};
	allocation->next = newest;
	if (newest) newest->previous = allocation;
	newest = allocation;
	range_add(&allocations, allocation);
	usage.allocations++;
	*at = allocation->range.base;
	return OK;
}

struct allocation *allocation_at(CUdeviceptr at) {
	struct allocation *allocation = range_find(&allocations, at, 1);
	return allocation && allocation->range.base == at ? allocation : NULL;
}

void deallocate(struct allocation *allocation) {
	uint64_t size = allocation->range.size;
	munmap((void *)allocation->range.base, size);
	if (!allocation->on_host) give_memory(allocation->device, round_up(size, 512));
	if (allocation->pool) pool_account(allocation->pool, -(int64_t)size);
	*(allocation->previous ? &allocation->previous->next : &newest) = allocation->next;
	if (allocation->next) allocation->next->previous = allocation->previous;
	range_remove(&allocations, allocation);
	free(allocation);
	usage.allocations--;
}

void free_allocations(CUcontext context) {
	for (struct allocation *allocation = newest, *next; allocation; allocation = next) {
		next = allocation->next;
		if (allocation->context == context) deallocate(allocation);
	}
}

bool is_device_address(CUdeviceptr at) { return range_find(&reservations, at, 1) || range_find(&allocations, at, 1); }

static bool may_use(CUcontext context, const struct allocation *allocation) {
	if (allocation->on_host || allocation->device == context->device) return true;
	return allocation->pool ? allocation->pool->users & 1u << context->device : context->peers & 1u << allocation->device;
}

// A null context is a copy engine, which needs no peer access.
CUresult check_access(CUcontext context, CUdeviceptr at, uint64_t size) {
	while (size > 0) {
		struct mapping *mapping = range_find(&mappings, at, 1);
		struct allocation *allocation = mapping ? NULL : range_find(&allocations, at, 1);
		struct range range;
		if (mapping && mapping->users & (context ? 1u << context->device : ~0u)) range = mapping->range;
		else if (allocation && (!context || may_use(context, allocation))) range = allocation->range;
		else return ILLEGAL_ADDRESS;
		uint64_t covered = range.base + range.size - at;
		at += covered;
		size -= covered < size ? covered : size;
	}
	return OK;
}

static CUresult allocate_in_context(CUdeviceptr *at, uint64_t size, bool on_host) {
	CUcontext context = current_context();
	TRY(check_unsafe_call());
	return allocate(at, size, (struct allocation){.context = context, .device = context->device, .on_host = on_host});
}

// As on a real driver, it waits for all the context's work.
static CUresult free_in_context(CUdeviceptr at, bool on_host) {
	if (at == 0) return OK;
	TRY(check_unsafe_call());
	drain_context(current_context());
	struct allocation *allocation = allocation_at(at);
	if (!allocation || allocation->on_host != on_host) return INVALID_VALUE;
	deallocate(allocation);
	return OK;
}

API(cuMemAlloc_v2, CUdeviceptr *at, size_t size) {
	ENTER(cuMemAlloc_v2, NEEDS_CONTEXT);
	return allocate_in_context(at, size, false);
}

API(cuMemAllocPitch_v2, CUdeviceptr *at, size_t *pitch, size_t width, size_t height, unsigned element) {
	ENTER(cuMemAllocPitch_v2, NEEDS_CONTEXT);
	uint64_t size;
	if (!pitch || (element != 4 && element != 8 && element != 16)) return INVALID_VALUE;
	*pitch = round_up(width, 512);
	if (__builtin_mul_overflow(*pitch, height, &size)) return OUT_OF_MEMORY;
	return allocate_in_context(at, size, false);
}

API(cuMemFree_v2, CUdeviceptr at) {
	ENTER(cuMemFree_v2, NEEDS_CONTEXT);
	return free_in_context(at, false);
}

API(cuMemAllocHost_v2, CUdeviceptr *at, size_t size) {
	ENTER(cuMemAllocHost_v2, NEEDS_CONTEXT);
	return allocate_in_context(at, size, true);
}

API(cuMemFreeHost, CUdeviceptr at) {
	ENTER(cuMemFreeHost, NEEDS_CONTEXT);
	return free_in_context(at, true);
}

// Describes mapped memory as an allocation of one page, which is what a real driver sees.
static CUresult look_up(CUdeviceptr at, struct allocation *found) {
	struct mapping *mapping = range_find(&mappings, at, 1);
	struct allocation *allocation = range_find(&allocations, at, 1);
	if (mapping) {
		bool on_host = mapping->page->location.type != LOCATION_DEVICE;
		*found = (struct allocation){.range = mapping->range, .on_host = on_host, .device = on_host ? 0 : mapping->page->location.id};
	} else if (allocation) {
		*found = *allocation;
	}
	return mapping || allocation ? OK : INVALID_VALUE;
}

API(cuMemGetAddressRange_v2, CUdeviceptr *base, size_t *size, CUdeviceptr at) {
	ENTER(cuMemGetAddressRange_v2, NEEDS_CONTEXT);
	struct allocation found;
	if (look_up(at, &found) != OK) return NOT_FOUND;
	if (base) *base = found.range.base;
	if (size) *size = found.range.size;
	return OK;
}

CUdevice device_of(CUdeviceptr at) {
	struct allocation found;
	return look_up(at, &found) == OK && !found.on_host ? found.device : -1;
}

static CUresult read_attribute(void *value, int attribute, CUdeviceptr at) {
	enum {
		CONTEXT = 1, MEMORY_TYPE = 2, DEVICE_POINTER = 3, HOST_POINTER = 4, BUFFER_ID = 7, IS_MANAGED = 8, DEVICE_ORDINAL = 9,
		IPC_CAPABLE = 10, RANGE_START = 11, RANGE_SIZE = 12, MEMPOOL_HANDLE = 17,
	};
	enum { TYPE_HOST = 1, TYPE_DEVICE = 2 };
	struct allocation found;
	TRY(look_up(at, &found));
	struct range *reservation = range_find(&reservations, at, 1);
	struct range whole = reservation ? *reservation : found.range;
	switch (attribute) {
	case CONTEXT: *(CUcontext *)value = found.context; break;
	case MEMORY_TYPE: *(unsigned *)value = found.on_host ? TYPE_HOST : TYPE_DEVICE; break;
	case DEVICE_POINTER: *(CUdeviceptr *)value = at; break;
	case HOST_POINTER: *(CUdeviceptr *)value = found.on_host ? at : 0; return found.on_host ? OK : INVALID_VALUE;
	case BUFFER_ID: *(uint64_t *)value = found.range.base; break;
	case IS_MANAGED: *(unsigned *)value = 0; break;
	case DEVICE_ORDINAL: *(int *)value = found.device; break;
	case IPC_CAPABLE: *(unsigned *)value = found.context && !found.on_host; break;
	case RANGE_START: *(CUdeviceptr *)value = whole.base; break;
	case RANGE_SIZE: *(size_t *)value = whole.size; break;
	case MEMPOOL_HANDLE: *(CUmemoryPool *)value = found.pool; break;
	default: return INVALID_VALUE;
	}
	return OK;
}

API(cuPointerGetAttribute, void *value, int attribute, CUdeviceptr at) {
	ENTER(cuPointerGetAttribute, NEEDS_INIT);
	return read_attribute(value, attribute, at);
}

// What a pointer lacks is left as it was, where a real driver writes a zero.
API(cuPointerGetAttributes, unsigned count, int *attributes, void **values, CUdeviceptr at) {
	ENTER(cuPointerGetAttributes, NEEDS_INIT);
	for (unsigned i = 0; i < count; i++) read_attribute(values[i], attributes[i], at);
	return OK;
}

API(cuPointerSetAttribute, const void *value, int attribute, CUdeviceptr at) {
	enum { SYNC_MEMOPS = 6 };
	ENTER(cuPointerSetAttribute, NEEDS_INIT);
	struct allocation found;
	if (range_find(&mappings, at, 1)) return NOT_SUPPORTED;
	return value && attribute == SYNC_MEMOPS ? look_up(at, &found) : INVALID_VALUE;
}

typedef struct {
	uint64_t process, at;
	char unused[48];
} CUipcMemHandle;

// Only cuMemAlloc's memory has such a handle, here as on a real driver.
API(cuIpcGetMemHandle, CUipcMemHandle *handle, CUdeviceptr at) {
	ENTER(cuIpcGetMemHandle, NEEDS_CONTEXT);
	struct allocation found;
	TRY(look_up(at, &found));
	if (!found.context || found.on_host) return INVALID_VALUE;
	*handle = (CUipcMemHandle){.process = (uint64_t)getpid(), .at = found.range.base};
	return OK;
}

// A real driver refuses a handle in the process that made it. The fake shares with no other.
API(cuIpcOpenMemHandle_v2, CUdeviceptr *at, CUipcMemHandle handle, unsigned flags) {
	ENTER(cuIpcOpenMemHandle_v2, NEEDS_CONTEXT);
	(void)at, (void)flags;
	return handle.process == (uint64_t)getpid() ? INVALID_CONTEXT : NOT_SUPPORTED;
}

API(cuIpcCloseMemHandle, CUdeviceptr at) {
	ENTER(cuIpcCloseMemHandle, NEEDS_CONTEXT);
	(void)at;
	return INVALID_VALUE;
}
