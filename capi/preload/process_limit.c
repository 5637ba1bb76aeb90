/* The process limit as the program was started with it. The program may change its
 * environment before its first allocation, and setproctitle even overwrites the original. */
#include <stdlib.h>
#include <string.h>

#include "preload.h"

/* capi/core/process_limit.go looks for it by name. */
__attribute__((visibility("default"))) const char *gpupolicy_process_limit_at_start;

__attribute__((constructor)) static void keep_process_limit(void) {
  const char *text = getenv("GPUPOLICY_PROCESS_LIMIT");
  if (text && *text) gpupolicy_process_limit_at_start = strdup(text);
}

bool has_process_limit(void) {
  return gpupolicy_process_limit_at_start && strcasecmp(gpupolicy_process_limit_at_start, "none") != 0;
}
