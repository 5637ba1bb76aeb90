// Copies and fills. A bad range is refused at the call, and faults if it has
// gone bad by the time the work runs.
#include "fake.h"

// Which ends of a copy are device addresses.
enum { TO_DEVICE = 1, FROM_DEVICE = 2 };

static CUresult check_ends(const uint64_t *args) {
	if (args[3] & TO_DEVICE) TRY(check_access(NULL, args[0], args[2]));
	return args[3] & FROM_DEVICE ? check_access(NULL, args[1], args[2]) : OK;
}

static CUresult counted(CUresult access) {
	usage.illegal_accesses += access != OK;
	return access;
}

static CUresult run_copy(CUcontext context, const uint64_t *args) {
	(void)context;
	TRY(counted(check_ends(args)));
	move_bytes(args[0], args[1], args[2]);
	return OK;
}

// A copy from or to pageable memory is over when the call returns, as on a real driver.
static CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t size, unsigned ends, CUstream handle, bool wait) {
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	ends |= (is_device_address(to) ? TO_DEVICE : 0) | (is_device_address(from) ? FROM_DEVICE : 0);
	struct work work = {.run = run_copy, .args = {to, from, size, ends}};
	if (ends & TO_DEVICE) work.touches[0] = (struct range){to, size};
	if (ends & FROM_DEVICE) work.touches[1] = (struct range){from, size};
	if (check_ends(work.args) != OK) return INVALID_VALUE;
	if (settings.copy_delay && !stream->capture)
		TRY(submit(handle, (struct work){.run = spin, .args = {size * settings.copy_delay * 1000 >> 20}, .blocks = true}));
	wait |= ends != (TO_DEVICE | FROM_DEVICE) && !stream->capture;
	return wait ? submit_and_wait(handle, work) : submit(handle, work);
}

static bool is_shut_to(CUdeviceptr at, CUdevice other) {
	struct mapping *mapping = range_find(&mappings, at, 1);
	return mapping && !(mapping->users & 1u << other);
}

// As on a real driver, only a peer call copies between cards where mapped memory has no peer access.
// One direction is enough: PyTorch grants only that before its plain copy.
static CUresult check_plain(CUdeviceptr to, CUdeviceptr from) {
	CUdevice target = device_of(to), source = device_of(from);
	return target >= 0 && source >= 0 && target != source && is_shut_to(to, source) && is_shut_to(from, target) ? INVALID_VALUE : OK;
}

#define COPY(name, async_name, ends)                                                      \
	API(name, CUdeviceptr to, CUdeviceptr from, size_t size) {                        \
		ENTER(name, NEEDS_CONTEXT);                                               \
		TRY(check_plain(to, from));                                               \
		return copy(to, from, size, ends, NULL, true);                            \
	}                                                                                 \
	API(async_name, CUdeviceptr to, CUdeviceptr from, size_t size, CUstream handle) { \
		ENTER(async_name, NEEDS_CONTEXT);                                         \
		TRY(check_plain(to, from));                                               \
		return copy(to, from, size, ends, handle, false);                         \
	}

COPY(cuMemcpy, cuMemcpyAsync, 0)
COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, TO_DEVICE)
COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, FROM_DEVICE)
COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, TO_DEVICE | FROM_DEVICE)

static CUresult copy_peer(CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source, size_t size, CUstream handle, bool wait) {
	if (!target || !source || target->device != device_of(to) || source->device != device_of(from)) return INVALID_CONTEXT;
	return copy(to, from, size, TO_DEVICE | FROM_DEVICE, handle, wait);
}

API(cuMemcpyPeer, CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source, size_t size) {
	ENTER(cuMemcpyPeer, NEEDS_CONTEXT);
	return copy_peer(to, target, from, source, size, NULL, true);
}

API(cuMemcpyPeerAsync, CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source, size_t size, CUstream handle) {
	ENTER(cuMemcpyPeerAsync, NEEDS_CONTEXT);
	return copy_peer(to, target, from, source, size, handle, false);
}

// The words of a CUDA_MEMCPY3D_PEER's end, and where a CUDA_MEMCPY2D has its addresses.
struct box_end { uint64_t x, y, z, level, type, host, address, array; CUcontext context; uint64_t pitch, height; };
struct box { struct box_end from, to; uint64_t width, height, depth; };
enum { FLAT_FROM = 4, FLAT_TO = 11 };

static CUdeviceptr row_of(const struct box_end *end, uint64_t y, uint64_t z) {
	return end->address + ((end->z + z) * end->height + end->y + y) * end->pitch + end->x;
}

static CUresult copy_box(const struct box *box, CUstream handle, bool wait) {
	for (uint64_t z = 0; z < box->depth; z++)
		for (uint64_t y = 0; y < box->height; y++)
			TRY(copy_peer(row_of(&box->to, y, z), box->to.context, row_of(&box->from, y, z), box->from.context, box->width, handle, wait));
	return OK;
}

API(cuMemcpy3DPeer, const struct box *box) {
	ENTER(cuMemcpy3DPeer, NEEDS_CONTEXT);
	return copy_box(box, NULL, true);
}

API(cuMemcpy3DPeerAsync, const struct box *box, CUstream handle) {
	ENTER(cuMemcpy3DPeerAsync, NEEDS_CONTEXT);
	return copy_box(box, handle, false);
}

// Of these two, the fake has only the refusal.
API(cuMemcpy2DAsync_v2, const uint64_t *words, CUstream handle) {
	ENTER(cuMemcpy2DAsync_v2, NEEDS_CONTEXT);
	(void)handle;
	TRY(check_plain(words[FLAT_TO], words[FLAT_FROM]));
	return NOT_SUPPORTED;
}

API(cuMemcpy3D_v2, const struct box *box) {
	ENTER(cuMemcpy3D_v2, NEEDS_CONTEXT);
	TRY(check_plain(box->to.address, box->from.address));
	return NOT_SUPPORTED;
}

// A fill is a kernel: on another card's memory it needs peer access.
static CUresult run_fill(CUcontext context, const uint64_t *args) {
	uint64_t at = args[0], value = args[1], count = args[2], width = args[3];
	TRY(counted(check_access(context, at, count * width)));
	if (width == 1) memset((void *)at, (int)value, count);
	for (uint64_t i = 0; width == 4 && i < count; i++) ((uint32_t *)at)[i] = (uint32_t)value;
	return OK;
}

static CUresult fill(CUdeviceptr at, unsigned value, size_t count, size_t width, CUstream handle, bool wait) {
	if (at % width != 0 || count > SIZE_MAX / width || check_access(current_context(), at, count * width) != OK) return INVALID_VALUE;
	struct work work = {.run = run_fill, .args = {at, value, count, width}, .touches = {{at, count * width}}};
	return wait ? submit_and_wait(handle, work) : submit(handle, work);
}

#define FILL(name, async_name, type)                                                 \
	API(name, CUdeviceptr at, type value, size_t count) {                        \
		ENTER(name, NEEDS_CONTEXT);                                          \
		return fill(at, value, count, sizeof value, NULL, true);             \
	}                                                                            \
	API(async_name, CUdeviceptr at, type value, size_t count, CUstream handle) { \
		ENTER(async_name, NEEDS_CONTEXT);                                    \
		return fill(at, value, count, sizeof value, handle, false);          \
	}

FILL(cuMemsetD8_v2, cuMemsetD8Async, unsigned char)
FILL(cuMemsetD32_v2, cuMemsetD32Async, unsigned)
