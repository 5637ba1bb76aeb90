// Streams that write a word of memory, or wait for one: for work that may not be submitted yet.
#include "fake.h"

#include <time.h>

enum { AT_LEAST, EQUAL, AND, NOR, COMPARISONS };

static CUresult reach(CUcontext context, CUdeviceptr at) {
	CUresult access = check_access(context, at, sizeof(uint32_t));
	usage.illegal_accesses += access != OK;
	return access;
}

static bool satisfied(uint32_t word, uint32_t value, uint64_t comparison) {
	switch (comparison) {
	case AT_LEAST: return (int32_t)(word - value) >= 0;
	case EQUAL: return word == value;
	case AND: return (word & value) != 0;
	default: return ~(word | value) != 0;
	}
}

// It polls, since the program may store the word itself. A fault ends the wait, as it ends all work.
static CUresult run_wait(CUcontext context, const uint64_t *args) {
	for (;;) {
		TRY(family_of(context)->fault);
		TRY(reach(context, args[0]));
		if (satisfied(__atomic_load_n((uint32_t *)args[0], __ATOMIC_ACQUIRE), (uint32_t)args[1], args[2])) return OK;
		pthread_mutex_unlock(&big_lock);
		nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
		pthread_mutex_lock(&big_lock);
	}
}

static CUresult run_write(CUcontext context, const uint64_t *args) {
	TRY(reach(context, args[0]));
	__atomic_store_n((uint32_t *)args[0], (uint32_t)args[1], __ATOMIC_RELEASE);
	return OK;
}

static CUresult submit_value(CUstream handle, CUdeviceptr at, uint32_t value, unsigned flags, bool waits) {
	if (at % sizeof value != 0 || flags >= COMPARISONS || check_access(NULL, at, sizeof value) != OK) return INVALID_VALUE;
	return submit(handle, (struct work){
		.run = waits ? run_wait : run_write, .args = {at, value, flags}, .blocks = waits, .touches = {{at, sizeof value}},
	});
}

#define VALUE_CALL(name, waits)                                                             \
	API(name, CUstream handle, CUdeviceptr at, uint32_t value, unsigned flags) {        \
		ENTER(name, NEEDS_CONTEXT);                                                 \
		return submit_value(handle, at, value, flags, waits);                       \
	}                                                                                   \
	API(name##_ptsz, CUstream handle, CUdeviceptr at, uint32_t value, unsigned flags) { \
		return name(PER_THREAD(handle), at, value, flags);                          \
	}

VALUE_CALL(cuStreamWaitValue32, true)
VALUE_CALL(cuStreamWaitValue32_v2, true)
VALUE_CALL(cuStreamWriteValue32, false)
VALUE_CALL(cuStreamWriteValue32_v2, false)
