// The way into every call, and cuGetProcAddress.
#include "fake.h"

#include <stdio.h>

pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;
static bool forked;

extern struct entry_point __start_entry_points[] __attribute__((visibility("hidden")));
extern struct entry_point __stop_entry_points[] __attribute__((visibility("hidden")));

void *zalloc(size_t size) {
	void *memory = calloc(1, size);
	if (!memory) abort();
	return memory;
}

static void lock(void) { pthread_mutex_lock(&big_lock); }
static void unlock(void) { pthread_mutex_unlock(&big_lock); }

static void in_child(void) {
	forked = true;
	unlock();
}

// As with the real driver, a child of a process that has called cuInit cannot use it.
void refuse_in_children(void) { pthread_atfork(lock, unlock, in_child); }

CUresult enter(struct entry_point *entry, enum needs needs) {
	lock();
	read_settings();
	entry->calls++;
	TRY(injected_fault(entry->name));
	if (forked && (needs != NEEDS_NOTHING || strcmp(entry->name, "cuInit") == 0)) return NOT_INITIALIZED;
	if (needs == NEEDS_NOTHING) return OK;
	if (!initialized) return NOT_INITIALIZED;
	if (needs == NEEDS_INIT) return OK;
	CUcontext context = current_context();
	if (!context) return INVALID_CONTEXT;
	return context->alive ? context->fault : CONTEXT_IS_DESTROYED;
}

void leave(CUresult *unused) {
	(void)unused;
	unlock();
}

static struct entry_point *find_entry(const char *name, const char *version, const char *stream) {
	char full[128];
	snprintf(full, sizeof full, "%s%s%s", name, version, stream);
	for (struct entry_point *entry = __start_entry_points; entry < __stop_entry_points; entry++)
		if (strcmp(entry->name, full) == 0) return entry;
	return NULL;
}

uint64_t calls_of(const char *name) {
	uint64_t total = 0;
	for (struct entry_point *entry = __start_entry_points; entry < __stop_entry_points; entry++)
		if (strcmp(name, "*") == 0 || strcmp(entry->name, name) == 0) total += entry->calls;
	return total;
}

static const char *version_suffix(const char *name, int version) {
	if (strcmp(name, "cuGetProcAddress") == 0) return version >= 12000 ? "_v2" : "";
	if (strcmp(name, "cuCtxCreate") == 0) return version >= 12050 ? "_v4" : version >= 11040 ? "_v3" : "_v2";
	return find_entry(name, "_v2", "") ? "_v2" : "";
}

API(cuGetProcAddress_v2, const char *name, void **function, int version, uint64_t flags, int *status) {
	enum { PER_THREAD_DEFAULT_STREAM = 2, SYMBOL_NOT_FOUND = 1 };
	ENTER(cuGetProcAddress_v2, NEEDS_NOTHING);
	if (!name || !function) return INVALID_VALUE;
	const char *suffix = version_suffix(name, version);
	struct entry_point *entry = NULL;
	if (flags & PER_THREAD_DEFAULT_STREAM) entry = find_entry(name, suffix, "_ptsz");
	if (!entry) entry = find_entry(name, suffix, "");
	*function = entry ? entry->function : NULL;
	if (status) *status = entry ? OK : SYMBOL_NOT_FOUND;
	return entry ? OK : NOT_FOUND;
}

API(cuGetProcAddress, const char *name, void **function, int version, uint64_t flags) {
	return cuGetProcAddress_v2(name, function, version, flags, NULL);
}

static const struct error {
	CUresult code;
	const char *name, *text;
} errors[] = {
	{OK, "CUDA_SUCCESS", "no error"},
	{INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
	{OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
	{NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "not initialized"},
	{STUB_LIBRARY, "CUDA_ERROR_STUB_LIBRARY", "the driver is a stub"},
	{NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no device"},
	{INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device"},
	{INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "invalid context"},
	{PEER_ACCESS_UNSUPPORTED, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", "no peer access"},
	{INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE", "invalid handle"},
	{ILLEGAL_STATE, "CUDA_ERROR_ILLEGAL_STATE", "illegal state"},
	{NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "not found"},
	{NOT_READY, "CUDA_ERROR_NOT_READY", "not ready"},
	{ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS", "illegal memory access"},
	{PEER_ACCESS_ALREADY_ENABLED, "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", "peer access is on already"},
	{PEER_ACCESS_NOT_ENABLED, "CUDA_ERROR_PEER_ACCESS_NOT_ENABLED", "peer access is off"},
	{CONTEXT_IS_DESTROYED, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "the context is destroyed"},
	{NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "not supported"},
	{SYSTEM_DRIVER_MISMATCH, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "the library and the kernel module differ"},
	{CAPTURE_UNSUPPORTED, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "not allowed during a capture"},
	{CAPTURE_INVALIDATED, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "the capture was broken"},
	{CAPTURE_UNMATCHED, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", "the capture began on another stream"},
	{CAPTURE_ISOLATION, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION", "a wait for work outside the capture"},
	{CAPTURE_IMPLICIT, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", "the default stream would wait for a capture"},
	{CAPTURED_EVENT, "CUDA_ERROR_CAPTURED_EVENT", "the event was recorded in a capture"},
	{UNKNOWN, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

static CUresult describe(CUresult code, const char **out, bool by_name) {
	*out = NULL;
	for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
		if (errors[i].code == code) *out = by_name ? errors[i].name : errors[i].text;
	return *out ? OK : INVALID_VALUE;
}

API(cuGetErrorName, CUresult code, const char **name) { return describe(code, name, true); }
API(cuGetErrorString, CUresult code, const char **text) { return describe(code, text, false); }
