// Green contexts. Each has a default stream of its own, which is not ordered with its
// primary context's. Their share of the card's processors is not modelled.
#include "fake.h"

// The two handles of one green context differ, as on a real driver.
typedef struct green {
	uint64_t unused;
	struct context context;
} *CUgreenCtx;

typedef struct {
	int type;
	char rest[140];
} CUdevResource;

enum { RESOURCE_SM = 1, WITH_DEFAULT_STREAM = 1, NON_BLOCKING = 1 };

static CUresult check_green(CUgreenCtx green) {
	if (!green) return INVALID_CONTEXT;
	return green->context.alive ? OK : CONTEXT_IS_DESTROYED;
}

API(cuDeviceGetDevResource, CUdevice device, CUdevResource *resource, int type) {
	ENTER(cuDeviceGetDevResource, NEEDS_INIT);
	TRY(check_device(device));
	if (!resource || type != RESOURCE_SM) return INVALID_VALUE;
	*resource = (CUdevResource){.type = type};
	return OK;
}

API(cuDevSmResourceSplitByCount, CUdevResource *groups, unsigned *count, const CUdevResource *whole, CUdevResource *rest,
    unsigned flags, unsigned least) {
	ENTER(cuDevSmResourceSplitByCount, NEEDS_INIT);
	(void)flags, (void)least;
	if (!count || !whole || whole->type != RESOURCE_SM) return INVALID_VALUE;
	for (unsigned i = 0; groups && i < *count; i++) groups[i] = *whole;
	if (rest) *rest = *whole;
	return OK;
}

API(cuDevResourceGenerateDesc, void **description, CUdevResource *resources, unsigned count) {
	static char any;
	ENTER(cuDevResourceGenerateDesc, NEEDS_INIT);
	if (!resources || count == 0 || resources->type != RESOURCE_SM) return INVALID_VALUE;
	*description = &any;
	return OK;
}

API(cuGreenCtxCreate, CUgreenCtx *made, void *description, CUdevice device, unsigned flags) {
	ENTER(cuGreenCtxCreate, NEEDS_INIT);
	if (!description || flags != WITH_DEFAULT_STREAM) return INVALID_VALUE;
	struct green green = {0};
	TRY(start_green(&green.context, device));
	*made = memcpy(zalloc(sizeof green), &green, sizeof green);
	return OK;
}

API(cuGreenCtxDestroy, CUgreenCtx green) {
	ENTER(cuGreenCtxDestroy, NEEDS_INIT);
	TRY(check_green(green));
	stop_green(&green->context);
	return OK;
}

API(cuCtxFromGreenCtx, CUcontext *context, CUgreenCtx green) {
	ENTER(cuCtxFromGreenCtx, NEEDS_INIT);
	TRY(check_green(green));
	*context = &green->context;
	return OK;
}

API(cuGreenCtxStreamCreate, CUstream *handle, CUgreenCtx green, unsigned flags, int priority) {
	ENTER(cuGreenCtxStreamCreate, NEEDS_INIT);
	(void)priority;
	TRY(check_green(green));
	if (flags != NON_BLOCKING) return INVALID_VALUE;
	*handle = create_stream(&green->context, false);
	(*handle)->from_green_call = true;
	return OK;
}

API(cuStreamGetGreenCtx, CUstream handle, CUgreenCtx *green) {
	ENTER(cuStreamGetGreenCtx, NEEDS_INIT);
	struct stream *stream;
	TRY(find_stream(handle, &stream));
	*green = stream->context->parent ? (CUgreenCtx)((char *)stream->context - offsetof(struct green, context)) : NULL;
	return OK;
}
