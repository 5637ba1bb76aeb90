/* Preloaded into a real program, this has it use the card: as it starts, and with
 * HOST_KEEPS_WORKING from a thread too. HOST_PROGRAM says how the names of such programs begin. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../preload/driver.h"

#define DECLARE_USED(symbol, ...) CUresult symbol(__VA_ARGS__);
USED_CALLS(DECLARE_USED)
CUresult cuInit(unsigned);
CUresult cuCtxSetCurrent(CUcontext);

static void allocate_and_free(void) {
  CUcontext context;
  CUdeviceptr ptr;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
      cuMemAllocAsync(&ptr, 1 << 20, NULL) || cuMemFreeAsync(ptr, NULL)) {
    abort();
  }
}

static void *keep_working(void *unused) {
  for (;; usleep(100)) allocate_and_free();
  return unused;
}

/* The fake keeps the pool's pages in a file, as no real driver does, and some tests count descriptors. */
static void close_the_fakes_memory(void) {
  CUmemoryPool pool;
  if (cuDeviceGetMemPool(&pool, 0) || cuMemPoolTrimTo(pool, 0)) abort();
  for (int fd = 0; fd < 64; fd++) {
    char link[32], target[64] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, "memfd:fake-gpu")) close(fd);
  }
}

__attribute__((constructor)) static void use_the_card(void) {
  const char *name = getenv("HOST_PROGRAM");
  if (!name || strncmp(program_invocation_short_name, name, strlen(name)) != 0) return;
  allocate_and_free();
  if (getenv("HOST_KEEPS_WORKING")) {
    pthread_create(&(pthread_t){0}, NULL, keep_working, NULL);
  } else {
    close_the_fakes_memory();
  }
}
