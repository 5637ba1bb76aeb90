// Contexts, and each thread's stack of them. None is ever freed, so that a stale
// handle is an error and not a crash.
#include "fake.h"

enum { DEEPEST = 32 };
static __thread CUcontext stack[DEEPEST];
static __thread int depth;

static struct context primaries[MOST_DEVICES];
static uint64_t last_id;

CUcontext current_context(void) { return depth > 0 ? stack[depth - 1] : NULL; }

CUcontext family_of(CUcontext context) { return context->parent ? context->parent : context; }

bool covers(CUcontext whole, CUcontext part) { return part == whole || part->parent == whole; }

static CUresult push(CUcontext context) {
	if (!context || depth == DEEPEST) return INVALID_CONTEXT;
	stack[depth++] = context;
	return OK;
}

static CUresult start(CUcontext context, CUdevice device) {
	TRY(take_memory(device, settings.context));
	context->device = device;
	context->alive = true;
	context->cost = settings.context;
	context->id = ++last_id;
	usage.contexts++;
	return OK;
}

// Pages and reserved addresses belong to the process, and outlive every context.
static void stop(CUcontext context) {
	drain_context(context);
	if (!context->alive) return;
	destroy_streams(context);
	destroy_events(context);
	free_allocations(context);
	give_memory(context->device, context->cost);
	usage.contexts--;
	context->alive = false;
	context->fault = OK;
	context->peers = 0;
}

static CUresult retain(CUcontext *context, CUdevice device) {
	TRY(check_device(device));
	CUcontext primary = &primaries[device];
	if (!primary->alive) TRY(start(primary, device));
	primary->primary = true;
	primary->retains++;
	*context = primary;
	return OK;
}

CUresult start_green(CUcontext green, CUdevice device) {
	TRY(retain(&green->parent, device));
	green->device = device;
	green->alive = true;
	green->id = ++last_id;
	usage.contexts++;
	return OK;
}

void stop_green(CUcontext green) {
	stop(green);
	if (--green->parent->retains == 0) stop(green->parent);
}

API(cuDevicePrimaryCtxRetain, CUcontext *context, CUdevice device) {
	ENTER(cuDevicePrimaryCtxRetain, NEEDS_INIT);
	return retain(context, device);
}

API(cuDevicePrimaryCtxRelease_v2, CUdevice device) {
	ENTER(cuDevicePrimaryCtxRelease_v2, NEEDS_INIT);
	TRY(check_device(device));
	if (primaries[device].retains == 0) return INVALID_CONTEXT;
	if (--primaries[device].retains == 0) stop(&primaries[device]);
	return OK;
}

API(cuDevicePrimaryCtxReset_v2, CUdevice device) {
	ENTER(cuDevicePrimaryCtxReset_v2, NEEDS_INIT);
	TRY(check_device(device));
	stop(&primaries[device]);
	return OK;
}

API(cuDevicePrimaryCtxGetState, CUdevice device, unsigned *flags, int *active) {
	ENTER(cuDevicePrimaryCtxGetState, NEEDS_INIT);
	TRY(check_device(device));
	*flags = 0;
	*active = primaries[device].alive;
	return OK;
}

API(cuCtxCreate_v2, CUcontext *context, unsigned flags, CUdevice device) {
	ENTER(cuCtxCreate_v2, NEEDS_INIT);
	(void)flags;
	TRY(check_device(device));
	struct context made = {0};
	TRY(start(&made, device));
	*context = memcpy(zalloc(sizeof made), &made, sizeof made);
	return push(*context);
}

API(cuCtxCreate_v3, CUcontext *context, void *affinities, int count, unsigned flags, CUdevice device) {
	return affinities || count ? NOT_SUPPORTED : cuCtxCreate_v2(context, flags, device);
}

API(cuCtxCreate_v4, CUcontext *context, void *parameters, unsigned flags, CUdevice device) {
	(void)parameters;
	return cuCtxCreate_v2(context, flags, device);
}

API(cuCtxDestroy_v2, CUcontext context) {
	ENTER(cuCtxDestroy_v2, NEEDS_INIT);
	if (!context || context->primary || context->parent || !context->alive) return INVALID_CONTEXT;
	stop(context);
	if (current_context() == context) depth--;
	return OK;
}

API(cuCtxPushCurrent_v2, CUcontext context) {
	ENTER(cuCtxPushCurrent_v2, NEEDS_INIT);
	return push(context);
}

API(cuCtxPopCurrent_v2, CUcontext *context) {
	ENTER(cuCtxPopCurrent_v2, NEEDS_INIT);
	if (context) *context = current_context();
	if (depth == 0) return INVALID_CONTEXT;
	depth--;
	return OK;
}

API(cuCtxSetCurrent, CUcontext context) {
	ENTER(cuCtxSetCurrent, NEEDS_INIT);
	if (depth > 0) depth--;
	return context ? push(context) : OK;
}

API(cuCtxGetCurrent, CUcontext *context) {
	ENTER(cuCtxGetCurrent, NEEDS_INIT);
	*context = current_context();
	return OK;
}

API(cuCtxGetDevice, CUdevice *device) {
	ENTER(cuCtxGetDevice, NEEDS_CONTEXT);
	*device = current_context()->device;
	return OK;
}

API(cuCtxGetId, CUcontext context, unsigned long long *id) {
	ENTER(cuCtxGetId, NEEDS_INIT);
	if (!context && !(context = current_context())) return INVALID_CONTEXT;
	*id = context->id;
	return context->alive ? OK : CONTEXT_IS_DESTROYED;
}

API(cuCtxSynchronize, void) {
	ENTER(cuCtxSynchronize, NEEDS_CONTEXT);
	CUcontext context = current_context();
	TRY(check_no_capture(context));
	drain_context(context);
	return context->fault;
}

API(cuCtxGetFlags, unsigned *flags) {
	ENTER(cuCtxGetFlags, NEEDS_CONTEXT);
	*flags = current_context()->flags;
	return OK;
}

API(cuCtxSetFlags, unsigned flags) {
	ENTER(cuCtxSetFlags, NEEDS_CONTEXT);
	current_context()->flags = flags;
	return OK;
}

API(cuCtxEnablePeerAccess, CUcontext peer, unsigned flags) {
	ENTER(cuCtxEnablePeerAccess, NEEDS_CONTEXT);
	CUcontext context = current_context();
	if (!peer || !peer->alive) return INVALID_CONTEXT;
	if (flags != 0) return INVALID_VALUE;
	if (settings.no_peers || peer->device == context->device) return PEER_ACCESS_UNSUPPORTED;
	if (context->peers & 1u << peer->device) return PEER_ACCESS_ALREADY_ENABLED;
	context->peers |= 1u << peer->device;
	return OK;
}

API(cuCtxDisablePeerAccess, CUcontext peer) {
	ENTER(cuCtxDisablePeerAccess, NEEDS_CONTEXT);
	CUcontext context = current_context();
	if (!peer || !(context->peers & 1u << peer->device)) return PEER_ACCESS_NOT_ENABLED;
	context->peers &= ~(1u << peer->device);
	return OK;
}
