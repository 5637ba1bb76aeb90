// A fake libnvidia-ml.so.1 for the cards of the fake libcuda.so.1, to which it is linked.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uint64_t fakecuda_get(const char *name, int device);
void fakecuda_each_holder(int card, void (*visit)(void *state, unsigned pid, uint64_t bytes), void *state);

enum { SUCCESS = 0, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9 };

// A handle is the number of the card or the slice, plus one.
typedef uintptr_t device;
enum { SPLIT_CARD = 0xff };

struct memory { unsigned long long total, free, used; };

struct process {
	unsigned pid;
	unsigned long long bytes;
	unsigned gpu_instance, compute_instance;
};

int nvmlInit_v2(void) { return getenv("FAKE_NVML_BROKEN") ? DRIVER_NOT_LOADED : SUCCESS; }

const char *nvmlErrorString(int status) { return status == DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Not Found"; }

int nvmlSystemGetDriverVersion(char *version, unsigned room) {
	snprintf(version, room, "575.00.fake");
	return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
	*count = fakecuda_get("mig", 0) ? 1 : (unsigned)fakecuda_get("devices", 0);
	return SUCCESS;
}

static int numbered(unsigned index, device *handle) {
	*handle = index + 1;
	return index < fakecuda_get("devices", 0) ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *handle) {
	if (!fakecuda_get("mig", 0)) return numbered(index, handle);
	*handle = SPLIT_CARD;
	return index == 0 ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetMaxMigDeviceCount(device handle, unsigned *count) {
	*count = handle == SPLIT_CARD ? 7 : 0;
	return SUCCESS;
}

// The first place is empty, as after a slice was destroyed.
int nvmlDeviceGetMigDeviceHandleByIndex(device handle, unsigned index, device *slice) {
	return handle == SPLIT_CARD && index > 0 ? numbered(index - 1, slice) : NOT_FOUND;
}

int nvmlDeviceGetName(device handle, char *name, unsigned room) {
	snprintf(name, room, "Fake GPU %d", (int)handle - 1);
	return SUCCESS;
}

int nvmlDeviceGetUUID(device handle, char *uuid, unsigned room) {
	const char *kind = fakecuda_get("mig", 0) && handle != SPLIT_CARD ? "MIG" : "GPU";
	snprintf(uuid, room, "%s-fafafafa-fafa-fafa-fafa-fafafafafa%02x", kind, (unsigned)handle - 1);
	return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *wanted, device *handle) {
	char uuid[64];
	for (unsigned index = 0; numbered(index, handle) == SUCCESS; index++) {
		nvmlDeviceGetUUID(*handle, uuid, sizeof uuid);
		if (strcmp(uuid, wanted) == 0) return SUCCESS;
	}
	return NOT_FOUND;
}

static void add_up(void *used, unsigned pid, uint64_t bytes) {
	(void)pid;
	*(unsigned long long *)used += bytes;
}

int nvmlDeviceGetMemoryInfo(device handle, struct memory *memory) {
	if (handle == SPLIT_CARD) return NO_PERMISSION;
	memory->total = fakecuda_get("memory", 0);
	memory->used = fakecuda_get("outside", 0);
	fakecuda_each_holder((int)handle - 1, add_up, &memory->used);
	memory->free = memory->used < memory->total ? memory->total - memory->used : 0;
	return SUCCESS;
}

struct listing {
	struct process *list;
	unsigned room, count;
};

static void add_to_list(void *state, unsigned pid, uint64_t bytes) {
	struct listing *listing = state;
	if (++listing->count <= listing->room) listing->list[listing->count - 1] = (struct process){.pid = pid, .bytes = bytes};
}

static void add_under_alias(void *state, unsigned pid, uint64_t bytes) {
	const char *alias = getenv("FAKE_NVML_ALIAS");
	if (alias) pid = (unsigned)atoi(alias);
	if (pid != 0) add_to_list(state, pid, bytes);
}

// The outside memory is put down to FAKE_NVML_PID, or to a pid that cannot
// exist, as the host's pids look from a container.
int nvmlDeviceGetComputeRunningProcesses_v3(device handle, unsigned *count, struct process *list) {
	const char *neighbour = getenv("FAKE_NVML_PID");
	uint64_t outside = fakecuda_get("outside", 0);
	struct listing listing = {.list = list, .room = *count};
	fakecuda_each_holder((int)handle - 1, add_under_alias, &listing);
	if (outside > 0) add_to_list(&listing, neighbour ? (unsigned)atoi(neighbour) : 9999999, outside);
	*count = listing.count;
	return listing.count <= listing.room ? SUCCESS : INSUFFICIENT_SIZE;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(device handle, unsigned *count, struct process *list) {
	(void)handle, (void)list;
	*count = 0;
	return SUCCESS;
}
