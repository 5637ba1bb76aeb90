/* What the interposer writes to standard error. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../core/stderr.h"
#include "preload.h"

/* The thread's stack may be small, so only a short text is put there. */
void say(const char *format, ...) {
  static const char prefix[] = "gpupolicy: ";
  const size_t start = sizeof prefix - 1;
  char brief[512], *text = brief;
  va_list arguments, again;
  va_start(arguments, format);
  va_copy(again, arguments);
  int length = vsnprintf(brief + start, sizeof brief - start, format, arguments);
  if (length >= (int)(sizeof brief - start)) {
    if ((text = malloc(start + length + 1))) vsnprintf(text + start, length + 1, format, again);
  }
  va_end(again);
  va_end(arguments);
  if (!text || length < 0) return;
  memcpy(text, prefix, start);
  text[start + length] = '\n';
  /* One write for each message, and none of the program's buffers or locks. */
  write_to_stderr(text, start + length + 1);
  if (text != brief) free(text);
}

/* Programs find out what fits by failing, thousands of times over. So after a few
 * messages there is one a second at most; `gpupolicy status` has the last refusal. */
static bool may_speak(void) {
  enum { BURST = 5 };
  static atomic_long count, last_second;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  bool new_second = atomic_exchange(&last_second, now.tv_sec) != now.tv_sec;
  return ++count <= BURST || new_second;
}

CUresult to_result(gpupolicy_status status) {
  if (status == GPUPOLICY_OK) return CUDA_SUCCESS;
  if (may_speak()) say("%s", last_error());
  switch (status) {
    case GPUPOLICY_ERROR_OUT_OF_MEMORY:
    case GPUPOLICY_ERROR_INTERRUPTED:
      return CUDA_ERROR_OUT_OF_MEMORY;
    case GPUPOLICY_ERROR_INVALID:
    case GPUPOLICY_ERROR_UNKNOWN_BLOCK:
      return CUDA_ERROR_INVALID_VALUE;
    case GPUPOLICY_ERROR_FORKED: /* as the driver says in a forked child */
      return CUDA_ERROR_NOT_INITIALIZED;
    default:
      return CUDA_ERROR_UNKNOWN;
  }
}
