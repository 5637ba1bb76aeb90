// Starting the driver, and what it says of its devices.
#include "fake.h"

#include <stdio.h>

bool initialized;

// The machine's number for a device, or -1. CUDA_VISIBLE_DEVICES may list numbers.
int card_of(CUdevice device) {
	static char visible[64];
	static bool read, listed;
	if (!read) {
		const char *text = getenv("CUDA_VISIBLE_DEVICES");
		read = true;
		listed = text != NULL;
		snprintf(visible, sizeof visible, "%s", listed ? text : "");
	}
	if (device < 0 || device >= MOST_DEVICES) return -1;
	long card = device;
	const char *next = visible;
	for (int skipped = 0; listed && skipped <= device; skipped++) {
		char *end;
		card = strtol(next, &end, 10);
		if (end == next || card < 0 || (uint64_t)card >= settings.devices) return -1;
		next = end + (*end == ',');
	}
	return (uint64_t)card < settings.devices ? (int)card : -1;
}

CUresult check_device(CUdevice device) { return card_of(device) < 0 ? INVALID_DEVICE : OK; }

API(cuInit, unsigned flags) {
	ENTER(cuInit, NEEDS_NOTHING);
	if (flags != 0) return INVALID_VALUE;
	if (check_device(0) != OK) return NO_DEVICE;
	if (!initialized) refuse_in_children();
	if (!initialized && getenv("FAKE_CUDA_DEVICE_FILE") && !fopen("/dev/null", "r")) return UNKNOWN;
	initialized = true;
	return OK;
}

API(cuDriverGetVersion, int *version) {
	ENTER(cuDriverGetVersion, NEEDS_NOTHING);
	*version = (int)settings.version;
	return OK;
}

API(cuDeviceGetCount, int *count) {
	ENTER(cuDeviceGetCount, NEEDS_INIT);
	for (*count = 0; check_device(*count) == OK;) ++*count;
	return OK;
}

API(cuDeviceGet, CUdevice *device, int ordinal) {
	ENTER(cuDeviceGet, NEEDS_INIT);
	TRY(check_device(ordinal));
	*device = ordinal;
	return OK;
}

API(cuDeviceGetName, char *name, int room, CUdevice device) {
	ENTER(cuDeviceGetName, NEEDS_INIT);
	TRY(check_device(device));
	snprintf(name, (size_t)room, settings.mig ? "Fake GPU MIG %dg" : "Fake GPU %d", card_of(device));
	return OK;
}

// The fake NVML spells the same bytes.
API(cuDeviceGetUuid_v2, unsigned char *uuid, CUdevice device) {
	ENTER(cuDeviceGetUuid_v2, NEEDS_INIT);
	TRY(check_device(device));
	memset(uuid, 0xfa, 16);
	uuid[15] = (unsigned char)card_of(device);
	return OK;
}

API(cuDeviceTotalMem_v2, size_t *total, CUdevice device) {
	ENTER(cuDeviceTotalMem_v2, NEEDS_INIT);
	TRY(check_device(device));
	*total = settings.memory;
	return OK;
}

API(cuDeviceGetAttribute, int *value, int attribute, CUdevice device) {
	enum {
		UNIFIED_ADDRESSING = 41, COMPUTE_MAJOR = 75, VIRTUAL_MEMORY = 102, MEMORY_POOLS = 115,
		POSIX_DESCRIPTORS = 103, RDMA_WITH_VIRTUAL_MEMORY = 110, HOST_NUMA_ID = 134, HOST_NUMA_VIRTUAL_MEMORY = 141,
	};
	ENTER(cuDeviceGetAttribute, NEEDS_INIT);
	TRY(check_device(device));
	switch (attribute) {
	case POSIX_DESCRIPTORS:
	case UNIFIED_ADDRESSING:
	case MEMORY_POOLS: *value = 1; break;
	case COMPUTE_MAJOR: *value = 9; break;
	case VIRTUAL_MEMORY: *value = !settings.no_vmm; break;
	case RDMA_WITH_VIRTUAL_MEMORY: *value = settings.rdma != 0; break;
	case HOST_NUMA_ID: *value = -1; break;
	case HOST_NUMA_VIRTUAL_MEMORY:
		if (settings.version < 12090) return INVALID_VALUE;
		*value = !settings.no_host_pages;
		break;
	default: *value = 0;
	}
	return OK;
}

API(cuDeviceCanAccessPeer, int *can, CUdevice device, CUdevice peer) {
	ENTER(cuDeviceCanAccessPeer, NEEDS_INIT);
	TRY(check_device(device));
	TRY(check_device(peer));
	*can = device != peer && !settings.no_peers;
	return OK;
}

API(cuMemGetInfo_v2, size_t *unused, size_t *total) {
	ENTER(cuMemGetInfo_v2, NEEDS_CONTEXT);
	if (unused) *unused = free_memory(current_context()->device);
	if (total) *total = settings.memory;
	return OK;
}
