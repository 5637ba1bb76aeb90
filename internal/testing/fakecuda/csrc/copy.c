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

#define COPY(name, async_name, ends)                                                      \
	API(name, CUdeviceptr to, CUdeviceptr from, size_t size) {                        \
		ENTER(name, NEEDS_CONTEXT);                                               \
		return copy(to, from, size, ends, NULL, true);                            \
	}                                                                                 \
	API(async_name, CUdeviceptr to, CUdeviceptr from, size_t size, CUstream handle) { \
		ENTER(async_name, NEEDS_CONTEXT);                                         \
		return copy(to, from, size, ends, handle, false);                         \
	}

COPY(cuMemcpy, cuMemcpyAsync, 0)
COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, TO_DEVICE)
COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, FROM_DEVICE)
COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, TO_DEVICE | FROM_DEVICE)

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
