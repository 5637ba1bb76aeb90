/* Prints the least time of a launch that the fake driver turns down at once, so that little but the way there is timed. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

enum { ROUNDS = 20, CALLS = 1000000 };

typedef int launch(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
  if (!driver) return fprintf(stderr, "%s\n", dlerror()), 1;
  int (*init)(unsigned) = dlsym(driver, "cuInit");
  int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
  int (*set_current)(void *) = dlsym(driver, "cuCtxSetCurrent");
  int (*allocate)(uint64_t *, size_t) = dlsym(driver, "cuMemAlloc_v2");
  launch *launch_kernel = dlsym(driver, "cuLaunchKernel");
  uint64_t block;
  if (init(0) || retain(&context, 0) || set_current(context) || allocate(&block, 1)) return fputs("no pool\n", stderr), 1;

  double least = 1e9;
  for (int round = 0; round < ROUNDS; round++) {
    double began = nanoseconds();
    for (int i = 0; i < CALLS; i++) launch_kernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    double each = (nanoseconds() - began) / CALLS;
    if (each < least) least = each;
  }
  printf("%.1f ns\n", least);
}
