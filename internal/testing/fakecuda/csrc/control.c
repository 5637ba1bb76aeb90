// The test's side: settings, counters and injected faults.
#include "fake.h"

#include <ctype.h>
#include <stdio.h>

struct settings settings;
struct usage usage;

struct named {
	const char *name;
	uint64_t *value, initial;
};

static const struct named setting_names[] = {
	{"devices", &settings.devices, 1},
	{"memory", &settings.memory, 16ull << 30},
	{"context", &settings.context, 0},
	{"loaded", &settings.loaded, 0},
	{"outside", &settings.outside, 0},
	{"host_memory", &settings.host_memory, 64ull << 30},
	{"copy_delay", &settings.copy_delay, 0},
	{"version", &settings.version, 12090},
	{"no_vmm", &settings.no_vmm, 0},
	{"no_host_pages", &settings.no_host_pages, 0},
	{"no_export", &settings.no_export, 0},
	{"no_peers", &settings.no_peers, 0},
	{"rdma", &settings.rdma, 0},
	{"no_numa", &settings.no_numa, 0},
	{"mig", &settings.mig, 0},
	{NULL, NULL, 0},
};

static const struct named counter_names[] = {
	{"host_bytes", &usage.host_bytes, 0},
	{"pages", &usage.pages, 0},
	{"mappings", &usage.mappings, 0},
	{"ranges", &usage.ranges, 0},
	{"allocations", &usage.allocations, 0},
	{"events", &usage.events, 0},
	{"streams", &usage.streams, 0},
	{"contexts", &usage.contexts, 0},
	{"illegal_accesses", &usage.illegal_accesses, 0},
	{NULL, NULL, 0},
};

static struct {
	char call[64];
	int64_t skip, times;
	CUresult code;
	uint64_t fired;
} fault;

// A misspelt test must not pass by chance.
_Noreturn static void misuse(const char *what, const char *text) {
	fprintf(stderr, "fake libcuda: %s: %s\n", what, text);
	abort();
}

static uint64_t parse_size(const char *text) {
	static const char *const units[] = {"", "KiB", "MiB", "GiB"};
	char *unit;
	uint64_t number = strtoull(text, &unit, 10);
	for (int power = 0; power < 4 && unit != text; power++)
		if (strcmp(unit, units[power]) == 0) return number << (10 * power);
	misuse("not a whole number, bare or with KiB, MiB or GiB", text);
}

static void set_fault(const char *call, int64_t nth, int64_t times, CUresult code) {
	snprintf(fault.call, sizeof fault.call, "%s", call);
	fault.skip = nth - 1;
	fault.times = times;
	fault.code = code;
	fault.fired = 0;
}

static void read_fault(const char *text) {
	char call[sizeof fault.call];
	long nth = 0;
	int code = UNKNOWN;
	if (sscanf(text, "%63[^:]:%ld:%d", call, &nth, &code) < 1) misuse("not CALL[:NTH[:CODE]]", text);
	set_fault(call, nth, nth > 0 ? 1 : -1, code);
}

void read_settings(void) {
	static bool done;
	if (done) return;
	done = true;
	for (const struct named *setting = setting_names; setting->name; setting++) {
		char variable[64];
		snprintf(variable, sizeof variable, "FAKE_CUDA_%s", setting->name);
		for (char *c = variable; *c; c++) *c = (char)toupper(*c);
		const char *text = getenv(variable);
		*setting->value = text && *text ? parse_size(text) : setting->initial;
	}
	const char *text = getenv("FAKE_CUDA_FAIL");
	if (text && *text) read_fault(text);
}

// "*" leaves out the calls that set up the thread around another, and put it back.
static bool surrounds_a_call(const char *name) {
	return strcmp(name, "cuCtxPushCurrent_v2") == 0 || strcmp(name, "cuCtxPopCurrent_v2") == 0 ||
	       strcmp(name, "cuThreadExchangeStreamCaptureMode") == 0;
}

CUresult injected_fault(const char *name) {
	if (fault.times == 0) return OK;
	if (strcmp(fault.call, "*") == 0 ? surrounds_a_call(name) : strcmp(fault.call, name) != 0) return OK;
	if (fault.skip-- > 0) return OK;
	fault.times--;
	fault.fired++;
	return fault.code;
}

static uint64_t *find(const struct named *names, const char *name) {
	for (; names->name; names++)
		if (strcmp(names->name, name) == 0) return names->value;
	return NULL;
}

void lock_and_read(void) {
	pthread_mutex_lock(&big_lock);
	read_settings();
}

// Changes a setting, named as its variable is after FAKE_CUDA_, in lower case.
EXPORT void fakecuda_set(const char *name, uint64_t value) {
	lock_and_read();
	uint64_t *setting = find(setting_names, name);
	if (!setting) misuse("no such setting", name);
	*setting = value;
	pthread_mutex_unlock(&big_lock);
}

// Reads a setting or a counter; "device_bytes" of one device; "faults", those
// that the last fakecuda_fail has caused; or the calls of an entry point, or of "*".
EXPORT uint64_t fakecuda_get(const char *name, int device) {
	lock_and_read();
	uint64_t value, *known = find(setting_names, name);
	if (known || (known = find(counter_names, name))) value = *known;
	else if (strcmp(name, "device_bytes") == 0) value = usage.device_bytes[(unsigned)device % MOST_DEVICES];
	else if (strcmp(name, "faults") == 0) value = fault.fired;
	else if (strncmp(name, "cu", 2) == 0 || strcmp(name, "*") == 0) value = calls_of(name);
	else misuse("no such counter", name);
	pthread_mutex_unlock(&big_lock);
	return value;
}

// Fails calls of an entry point, or of "*" for any: from the nth, counting from 1,
// so many times. Times below zero is for ever, and zero ends the injection.
EXPORT void fakecuda_fail(const char *call, int64_t nth, int64_t times, CUresult code) {
	lock_and_read();
	set_fault(call, nth, times, code);
	pthread_mutex_unlock(&big_lock);
}
