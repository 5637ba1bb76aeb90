// Virtual memory management. A page is a run of one sparse memfd, so mapping it
// twice shares its bytes, and only what a test touches takes memory.
#include "fake.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
	int type, handle_types;
	CUmemLocation location;
	void *windows;
	unsigned char flags[8];
} CUmemAllocationProp;

enum { UNBACKED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

void *reservations, *mappings;

// A handle is an offset in the file, which is never used again. The page lies there, unless it is imported.
struct handle {
	struct range range;
	struct page page;
};

static void *handles;
static int memfd = -1;
static uint64_t file_end = GRANULE;

static int compare(const void *left, const void *right) {
	const struct range *a = left, *b = right;
	if (a->base < b->base) return b->base - a->base >= a->size ? -1 : 0;
	return a->base - b->base >= b->size ? 1 : 0;
}

// Finds any that overlaps the range.
void *range_find(void **tree, CUdeviceptr base, uint64_t size) {
	void **node = tfind(&(struct range){base, size}, tree, compare);
	return node ? *node : NULL;
}

void range_add(void **tree, void *range) {
	if (!tsearch(range, tree, compare)) abort();
}

void range_remove(void **tree, void *range) { tdelete(range, tree, compare); }

static bool whole_granules(uint64_t size) { return size != 0 && size % GRANULE == 0; }

struct page *page_of(uint64_t handle) {
	struct handle *found = range_find(&handles, handle, 1);
	return found && found->range.base == handle && found->page.handles > 0 ? &found->page : NULL;
}

static bool punch(uint64_t offset, uint64_t size) {
	return fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size) == 0;
}

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

static uint64_t offset_of(const struct mapping *mapping, CUdeviceptr at) { return mapping->page->offset + at - mapping->range.base; }

static uint64_t left_in(const struct mapping *mapping, CUdeviceptr at) { return mapping->range.base + mapping->range.size - at; }

// memmove, but what was never written stays a hole, so that moving it takes no memory.
void move_bytes(CUdeviceptr to, CUdeviceptr from, uint64_t size) {
	enum { STEP = 32 << 10 };
	struct mapping *target, *source;
	bool apart = to - from >= size && from - to >= size;
	while (apart && size > 0 && (target = range_find(&mappings, to, 1)) && (source = range_find(&mappings, from, 1))) {
		if (target->page->imported || source->page->imported) break;
		uint64_t length = least(size, least(left_in(target, to), left_in(source, from)));
		uint64_t offset = offset_of(source, from);
		off_t data = lseek(memfd, (off_t)offset, SEEK_DATA);
		uint64_t hole = data >= 0 ? least((uint64_t)data - offset, length) : errno == ENXIO ? length : 0;
		if (hole > 0 && punch(offset_of(target, to), hole)) length = hole;
		else memmove((void *)to, (void *)from, length = least(length, STEP));
		to += length, from += length, size -= length;
	}
	memmove((void *)to, (void *)from, size);
}

static void free_if_unused(struct page *page) {
	if (page->handles > 0 || page->mappings > 0) return;
	if (!page->imported) {
		if (page->location.type == LOCATION_DEVICE) give_memory(page->location.id, page->size);
		else usage.host_bytes -= page->size;
		if (!is_exported(page)) punch(page->offset, page->size);
	}
	usage.pages--;
	struct handle *handle = range_find(&handles, page->handle, 1);
	range_remove(&handles, handle);
	free(handle);
}

uint64_t add_page(struct page page) {
	struct handle *handle = zalloc(sizeof *handle);
	page.handle = file_end, page.handles = 1;
	*handle = (struct handle){{file_end, page.size}, page};
	range_add(&handles, handle);
	file_end += page.size;
	usage.pages++;
	return page.handle;
}

static CUresult check_location(CUmemLocation location) {
	if (settings.no_vmm) return NOT_SUPPORTED;
	if (location.type == LOCATION_DEVICE) return check_device(location.id);
	if (location.type != LOCATION_HOST_NUMA || location.id < 0) return INVALID_VALUE;
	return settings.no_host_pages ? NOT_SUPPORTED : OK;
}

// Whether the range is a run of whole mappings.
static bool wholly_mapped(CUdeviceptr at, uint64_t size) {
	CUdeviceptr next = at;
	while (next - at < size) {
		struct mapping *mapping = range_find(&mappings, next, 1);
		if (!mapping || mapping->range.base != next) return false;
		next += mapping->range.size;
	}
	return size != 0 && next - at == size;
}

API(cuMemGetAllocationGranularity, size_t *granularity, const CUmemAllocationProp *properties, int option) {
	ENTER(cuMemGetAllocationGranularity, NEEDS_INIT);
	(void)option;
	TRY(check_location(properties->location));
	*granularity = GRANULE;
	return OK;
}

API(cuMemAddressReserve, CUdeviceptr *base, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags) {
	ENTER(cuMemAddressReserve, NEEDS_INIT);
	(void)hint;
	if (settings.no_vmm) return NOT_SUPPORTED;
	if (!whole_granules(size) || (alignment & (alignment - 1)) || flags != 0) return INVALID_VALUE;
	if (alignment < GRANULE) alignment = GRANULE;
	if (size + alignment < size) return OUT_OF_MEMORY;
	char *wide = mmap(NULL, size + alignment, PROT_NONE, UNBACKED, -1, 0);
	if (wide == MAP_FAILED) return OUT_OF_MEMORY;
	size_t before = -(uintptr_t)wide & (alignment - 1);
	if (before > 0) munmap(wide, before);
	munmap(wide + before + size, alignment - before);

	struct range *reservation = zalloc(sizeof *reservation);
	*reservation = (struct range){(CUdeviceptr)(wide + before), size};
	range_add(&reservations, reservation);
	usage.ranges++;
	*base = reservation->base;
	return OK;
}

API(cuMemAddressFree, CUdeviceptr base, size_t size) {
	ENTER(cuMemAddressFree, NEEDS_INIT);
	struct range *reservation = range_find(&reservations, base, 1);
	if (!reservation || reservation->base != base || reservation->size != size) return INVALID_VALUE;
	if (range_find(&mappings, base, size)) return INVALID_VALUE;
	munmap((void *)base, size);
	range_remove(&reservations, reservation);
	free(reservation);
	usage.ranges--;
	return OK;
}

API(cuMemCreate, uint64_t *made, size_t size, const CUmemAllocationProp *properties, unsigned long long flags) {
	enum { PINNED = 1 };
	ENTER(cuMemCreate, NEEDS_INIT);
	CUmemLocation location = whole_device(properties->location);
	bool on_device = location.type == LOCATION_DEVICE;
	TRY(check_location(location));
	if (!whole_granules(size) || properties->type != PINNED || flags != 0) return INVALID_VALUE;
	if (properties->flags[1] && settings.rdma == RDMA_FAILS_AT_CREATE) return INVALID_DEVICE;
	if (!on_device && settings.no_numa) return INVALID_VALUE;
	if (properties->handle_types && settings.no_export) return NOT_SUPPORTED;
	if (on_device) TRY(take_memory(location.id, size));
	else if (size > settings.host_memory || usage.host_bytes + size > settings.host_memory) return OUT_OF_MEMORY;
	if (memfd < 0) memfd = memfd_create("fake-gpu", MFD_CLOEXEC);
	if (ftruncate(memfd, (off_t)(file_end + size)) != 0) {
		if (on_device) give_memory(location.id, size);
		return UNKNOWN;
	}

	if (!on_device) usage.host_bytes += size;
	*made = add_page((struct page){.size = size, .offset = file_end, .location = location, .file = memfd,
		.rdma = properties->flags[1], .exportable = on_device && properties->handle_types == 1});
	return OK;
}

// The memory goes back when its last mapping has gone too.
API(cuMemRelease, uint64_t handle) {
	ENTER(cuMemRelease, NEEDS_INIT);
	struct page *page = page_of(handle);
	if (!page) return INVALID_VALUE;
	if (--page->handles == 0 && page->imported) close(page->file), page->file = -1;
	free_if_unused(page);
	return OK;
}

API(cuMemRetainAllocationHandle, uint64_t *handle, void *at) {
	ENTER(cuMemRetainAllocationHandle, NEEDS_INIT);
	struct mapping *mapping = range_find(&mappings, (CUdeviceptr)at, 1);
	if (!mapping) return INVALID_VALUE;
	mapping->page->handles++;
	*handle = mapping->page->handle;
	return OK;
}

API(cuMemGetAllocationPropertiesFromHandle, CUmemAllocationProp *properties, uint64_t handle) {
	ENTER(cuMemGetAllocationPropertiesFromHandle, NEEDS_INIT);
	struct page *page = page_of(handle);
	if (!page) return INVALID_VALUE;
	*properties = (CUmemAllocationProp){.type = 1, .location = page->location, .flags = {0, page->rdma}};
	return OK;
}

API(cuMemMap, CUdeviceptr at, size_t size, size_t offset, uint64_t handle, unsigned long long flags) {
	ENTER(cuMemMap, NEEDS_INIT);
	struct page *page = page_of(handle);
	struct range *reservation = range_find(&reservations, at, 1);
	if (!page || !reservation || at % GRANULE != 0 || flags != 0) return INVALID_VALUE;
	if (offset != 0 || size != page->size) return NOT_SUPPORTED;
	if (size > reservation->base + reservation->size - at || range_find(&mappings, at, size)) return INVALID_VALUE;
	if (page->spoiled) return UNKNOWN;
	if (mmap((void *)at, size, PROT_NONE, MAP_SHARED | MAP_FIXED, page->file, (off_t)page->offset) == MAP_FAILED)
		return OUT_OF_MEMORY;

	struct mapping *mapping = zalloc(sizeof *mapping);
	*mapping = (struct mapping){.range = {at, size}, .page = page};
	range_add(&mappings, mapping);
	page->mappings++;
	page->unopened++;
	usage.mappings++;
	return OK;
}

API(cuMemSetAccess, CUdeviceptr at, size_t size, const CUmemAccessDesc *list, size_t count) {
	ENTER(cuMemSetAccess, NEEDS_INIT);
	if (!wholly_mapped(at, size) || count == 0) return INVALID_VALUE;
	unsigned allowed = 0, denied = 0;
	for (size_t i = 0; i < count; i++) {
		TRY(check_location(list[i].location));
		if (list[i].location.type == LOCATION_DEVICE) *(list[i].flags ? &allowed : &denied) |= 1u << list[i].location.id;
	}
	for (CUdeviceptr next = at; next < at + size;) {
		struct mapping *mapping = range_find(&mappings, next, 1);
		CUmemLocation home = mapping->page->location;
		if (settings.no_peers && home.type == LOCATION_DEVICE && (allowed & ~(1u << home.id))) return INVALID_DEVICE;
		if (mapping->page->rdma && settings.rdma == RDMA_FAILS_AT_ACCESS) return UNKNOWN;
		mapping->users = (mapping->users | allowed) & ~denied;
		mapping->page->unopened -= !mapping->opened;
		mapping->opened = true;
		next += mapping->range.size;
	}
	return mprotect((void *)at, size, PROT_READ | PROT_WRITE) == 0 ? OK : OUT_OF_MEMORY;
}

API(cuMemGetAccess, unsigned long long *flags, const CUmemLocation *user, CUdeviceptr at) {
	enum { READ_WRITE = 3 };
	ENTER(cuMemGetAccess, NEEDS_INIT);
	struct mapping *mapping = range_find(&mappings, at, 1);
	if (!mapping || user->type != LOCATION_DEVICE) return INVALID_VALUE;
	TRY(check_device(user->id));
	*flags = mapping->users & 1u << user->id ? READ_WRITE : 0;
	return OK;
}

// Like the real one it does not wait: work still queued on the range will fault.
// If another address of the page has no access yet, the page cannot be mapped again until it
// has no address. Driver 580 does that only to some pages, and in some orders of calls.
API(cuMemUnmap, CUdeviceptr at, size_t size) {
	ENTER(cuMemUnmap, NEEDS_INIT);
	if (!wholly_mapped(at, size)) return INVALID_VALUE;
	if (mmap((void *)at, size, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0) == MAP_FAILED) return OUT_OF_MEMORY;
	doom_work((struct range){at, size});
	for (struct mapping *mapping; (mapping = range_find(&mappings, at, size));) {
		range_remove(&mappings, mapping);
		struct page *page = mapping->page;
		page->mappings--;
		page->unopened -= !mapping->opened;
		page->spoiled = page->mappings > 0 && (page->spoiled || page->unopened > 0);
		free_if_unused(page);
		free(mapping);
		usage.mappings--;
	}
	return OK;
}
