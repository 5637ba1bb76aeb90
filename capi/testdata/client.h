/* What the test programs share. Each runs the case that its argument names, and
 * with no argument lists its cases. */
#include <gpupolicy.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../preload/driver.h"

#define DECLARE_USED(symbol, ...) CUresult symbol(__VA_ARGS__);
USED_CALLS(DECLARE_USED)
CUresult cuInit(unsigned);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuDeviceSetMemPool(CUdevice, CUmemoryPool);
CUresult cuMemAddressReserve(CUdeviceptr *, size_t, size_t, CUdeviceptr, uint64_t);
CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream);
CUresult cuStreamQuery(CUstream);

uint64_t fakecuda_get(const char *name, int device);
void fakecuda_set(const char *name, uint64_t value);
void fakecuda_fail(const char *call, int64_t nth, int64_t times, CUresult code);
CUresult fakecuda_hold(CUstream stream, int held);

#define MiB ((size_t)1 << 20)

#define CHECK(condition)                                                                                         \
  do {                                                                                                           \
    if (!(condition)) {                                                                                          \
      fprintf(stderr, "%s:%d: not so: %s\nlast error: %s\n", __FILE__, __LINE__, #condition, gpupolicy_error()); \
      exit(1);                                                                                                   \
    }                                                                                                            \
  } while (0)
#define OK(call) CHECK((call) == 0)
#define FAILS(call, code, text) CHECK((call) == GPUPOLICY_ERROR_##code && strstr(gpupolicy_error(), text))

static struct test_case {
  const char *name;
  void (*run)(void);
} cases[64];
static int case_count;

#define CASE(name)                                                                                                     \
  static void name(void);                                                                                              \
  __attribute__((constructor)) static void add_##name(void) { cases[case_count++] = (struct test_case){#name, name}; } \
  static void name(void)

int main(int argc, char **argv) {
  for (int i = 0; i < case_count; i++) {
    if (argc < 2) {
      puts(cases[i].name);
    } else if (strcmp(cases[i].name, argv[1]) == 0) {
      cases[i].run();
      return 0;
    }
  }
  return argc >= 2;
}

static inline gpupolicy_totals totals(int device) {
  gpupolicy_totals now = {.struct_size = sizeof now};
  OK(gpupolicy_get_totals(device, &now));
  return now;
}

static inline bool stats_have(const char *text) {
  const char *json;
  OK(gpupolicy_stats_json(&json));
  return strstr(json, text);
}

static inline bool is_mapped(const char *library) {
  char line[4096];
  bool found = false;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) found |= strstr(line, library) != NULL;
  fclose(maps);
  return found;
}

/* The child's wait status. */
static inline int in_child(void (*run)(void)) {
  int status;
  pid_t child = fork();
  if (child == 0) {
    alarm(30);
    run();
    exit(0);
  }
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

static inline bool all_bytes(uint64_t ptr, size_t size, unsigned char value) {
  const unsigned char *bytes = (const void *)ptr; /* the fake's memory is the process's */
  return bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0;
}
