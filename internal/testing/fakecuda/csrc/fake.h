// What the parts of the fake driver share. The package's Go doc says how to use it.
//
// One lock guards everything. Each entry point takes it with ENTER, and lets go
// of it only to wait. Device addresses are addresses of this process.
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int CUresult;
typedef int CUdevice;
typedef uint64_t CUdeviceptr;

enum {
	OK = 0,
	INVALID_VALUE = 1,
	OUT_OF_MEMORY = 2,
	NOT_INITIALIZED = 3,
	STUB_LIBRARY = 34,
	NO_DEVICE = 100,
	INVALID_DEVICE = 101,
	INVALID_CONTEXT = 201,
	PEER_ACCESS_UNSUPPORTED = 217,
	OPERATING_SYSTEM = 304,
	INVALID_HANDLE = 400,
	ILLEGAL_STATE = 401,
	NOT_FOUND = 500,
	NOT_READY = 600,
	ILLEGAL_ADDRESS = 700,
	PEER_ACCESS_ALREADY_ENABLED = 704,
	PEER_ACCESS_NOT_ENABLED = 705,
	CONTEXT_IS_DESTROYED = 709,
	NOT_SUPPORTED = 801,
	SYSTEM_DRIVER_MISMATCH = 803,
	CAPTURE_UNSUPPORTED = 900,
	CAPTURE_INVALIDATED = 901,
	CAPTURE_UNMATCHED = 903,
	CAPTURE_ISOLATION = 905,
	CAPTURE_IMPLICIT = 906,
	CAPTURED_EVENT = 907,
	UNKNOWN = 999,
};

enum { MOST_DEVICES = 8, GRANULE = 2 << 20 };
enum { RDMA_WORKS = 1, RDMA_FAILS_AT_CREATE, RDMA_FAILS_AT_ACCESS };
enum { LOCATION_DEVICE = 1, LOCATION_HOST_NUMA = 3, LOCATION_DOMAIN = 6 };

typedef struct { int type, id; } CUmemLocation;
typedef struct { CUmemLocation location; int flags; } CUmemAccessDesc;

// The head of anything that is kept by address.
struct range {
	CUdeviceptr base;
	uint64_t size;
};

// Entry points: entry.c

#define EXPORT __attribute__((visibility("default")))

// cuGetProcAddress finds these in a section, since dlsym may be interposed.
struct entry_point {
	const char *name;
	void *function;
	uint64_t calls;
};

// API starts the definition of an entry point.
#define API(name, ...)                                                                       \
	EXPORT CUresult name(__VA_ARGS__);                                                   \
	static struct entry_point name##_entry __attribute__((used, section("entry_points"), \
		aligned(8))) = {#name, (void *)name, 0};                                     \
	CUresult name(__VA_ARGS__)

enum needs { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT };
CUresult enter(struct entry_point *entry, enum needs needs);
void leave(CUresult *unused);

// ENTER takes the lock until the function returns, and returns if the call is to fail.
#define ENTER(name, needs)                                                              \
	CUresult entered __attribute__((cleanup(leave))) = enter(&name##_entry, needs); \
	if (entered != OK) return entered

#define TRY(expression)                          \
	do {                                     \
		CUresult tried = (expression);   \
		if (tried != OK) return tried;   \
	} while (0)

// PER_THREAD is the stream that a handle means in a _ptsz entry point.
#define PER_THREAD(handle) ((handle) ? (handle) : (CUstream)2)

extern pthread_mutex_t big_lock;
void *zalloc(size_t size);
void refuse_in_children(void);

// The machine: control.c

struct settings {
	uint64_t devices, memory, context, outside, host_memory, copy_delay, version;
	uint64_t loaded; // what a process with a context has beyond it, as for kernels
	uint64_t no_vmm, no_host_pages, no_peers;
	uint64_t rdma, no_numa, mig, no_export;
};
extern struct settings settings;

// What is in use, for leak tests.
struct usage {
	uint64_t device_bytes[MOST_DEVICES], host_bytes;
	uint64_t pages, mappings, ranges, allocations, events, streams, contexts, illegal_accesses;
};
extern struct usage usage;

void read_settings(void);
void lock_and_read(void);
CUresult injected_fault(const char *name);
uint64_t calls_of(const char *name);

// The cards' memory: card.c

uint64_t free_memory(CUdevice device);
CUresult take_memory(CUdevice device, uint64_t size);
void give_memory(CUdevice device, uint64_t size);

// Devices: device.c

extern bool initialized;
CUresult check_device(CUdevice device);
int card_of(CUdevice device);

// Contexts: context.c

typedef struct context {
	CUdevice device;
	bool alive, primary;
	int retains;
	uint64_t id, cost;
	unsigned peers; // the devices whose cuMemAlloc memory it may use
	unsigned flags;
	CUresult fault; // sticks until the context is destroyed
	struct stream *legacy;
	struct context *parent; // a green context's primary one
} *CUcontext;

CUcontext current_context(void);
// A green context shares its events and its faults with its primary context.
CUcontext family_of(CUcontext context);
// Whether a wait for a whole context takes in another's work.
bool covers(CUcontext whole, CUcontext part);
CUresult start_green(CUcontext green, CUdevice device);
void stop_green(CUcontext green);

// Streams: stream.c

// A point in a stream's work.
struct mark {
	struct stream *stream;
	uint64_t count;
};

// One piece of queued work. With no function, it waits for its mark.
struct work {
	CUresult (*run)(CUcontext context, const uint64_t *args);
	uint64_t args[5];
	struct graph *child; // of a graph's step that only runs this one, which is not copied
	bool blocks; // run lets go of the lock
	struct range touches[2];
	bool doomed; // what it touches was unmapped at some time since it was queued
	struct mark after;
	struct work *next;
};

typedef struct stream {
	CUcontext context;
	uint64_t id, queued, done;
	bool alive, blocking, working, held;
	bool implicit; // a default stream, which nobody created
	pthread_t thread; // whose default stream it is, if per_thread
	bool per_thread;
	bool from_green_call; // made by cuGreenCtxStreamCreate
	struct work *first, *last;
	struct graph *capture;
	struct stream *next; // of all that were ever made
} *CUstream;

extern struct stream *all_streams;
CUresult find_stream(CUstream handle, struct stream **stream);
CUresult submit(CUstream handle, struct work work);
CUresult submit_and_wait(CUstream handle, struct work work);
void enqueue(struct stream *stream, struct work work);
struct mark mark_of(struct stream *stream);
bool reached(struct mark mark);
void await(struct mark mark);
struct mark mark_context(CUcontext context);
void doom_work(struct range unmapped);
CUstream create_stream(CUcontext context, bool blocking);
void drain_context(CUcontext context);
void destroy_streams(CUcontext context);

// Kernels: kernels.c

// Work that takes args[0] nanoseconds, and blocks.
CUresult spin(CUcontext context, const uint64_t *args);

// Events: event.c

void destroy_events(CUcontext context);

// Graphs: capture.c

typedef struct user_object {
	void *data;
	void (*destroy)(void *);
	unsigned references;
} *CUuserObject;

typedef struct graph {
	uint64_t id;
	int mode;
	bool broken;
	pthread_t thread;
	struct stream *origin;
	struct work *steps;
	const struct work *nodes; // of an executable: the steps that it was made from
	size_t length;
	CUuserObject retained; // one at most
} *CUgraph;

CUresult break_capture(struct graph *graph, CUresult why);
CUresult capture_work(struct graph *graph, struct work work);
CUresult check_implicit(struct stream *stream);
CUresult check_unsafe_call(void);
CUresult check_no_capture(CUcontext context);

// Memory: vmm.c, export.c, alloc.c, pool.c

void *range_find(void **tree, CUdeviceptr base, uint64_t size);
void range_add(void **tree, void *range);
void range_remove(void **tree, void *range);

struct page {
	uint64_t size, offset;
	CUmemLocation location;
	int handles, mappings;
	int unopened; // mappings that have had no cuMemSetAccess
	bool spoiled; // see cuMemUnmap
	bool rdma;
	uint64_t handle;
	int file; // of an imported page, open only until its handle is released
	bool exportable, imported;
};

struct page *page_of(uint64_t handle);
uint64_t add_page(struct page page);
bool is_exported(const struct page *page);

struct mapping {
	struct range range;
	struct page *page;
	unsigned users; // by device
	bool opened;
};

extern void *reservations, *mappings;
void move_bytes(CUdeviceptr to, CUdeviceptr from, uint64_t size);

typedef struct pool {
	CUdevice device;
	bool alive;
	unsigned users; // by device
	uint64_t attributes[9];
	CUmemLocation location;
} *CUmemoryPool;

struct allocation {
	struct range range;
	CUcontext context; // null if it came from a pool
	CUmemoryPool pool;
	CUdevice device;
	bool on_host;
	struct allocation *previous, *next;
};

CUresult allocate(CUdeviceptr *at, uint64_t size, struct allocation like);
struct allocation *allocation_at(CUdeviceptr at);
void deallocate(struct allocation *allocation);
void free_allocations(CUcontext context);
void pool_account(CUmemoryPool pool, int64_t change);

// A locality domain's memory is its device's.
static inline CUmemLocation whole_device(CUmemLocation location) {
	return location.type == LOCATION_DOMAIN ? (CUmemLocation){LOCATION_DEVICE, location.id & 0xff} : location;
}

// The card whose memory an address is, or -1.
CUdevice device_of(CUdeviceptr at);

// check_access is ILLEGAL_ADDRESS unless a kernel in the context may use the range.
CUresult check_access(CUcontext context, CUdeviceptr at, uint64_t size);
bool is_device_address(CUdeviceptr at);
