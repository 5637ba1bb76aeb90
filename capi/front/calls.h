/* How the library's functions call into the core. */
#ifndef GPUPOLICY_CALLS_H
#define GPUPOLICY_CALLS_H

#include "loader.h"
#include "text.h"

#define TRY(call)                              \
  do {                                         \
    gpupolicy_status tried_ = (call);          \
    if (tried_ != GPUPOLICY_OK) return tried_; \
  } while (0)

static inline gpupolicy_status act(core_action action, int device, uint64_t first, uint64_t second) {
  const core_table *core;
  TRY(core_load(&core));
  return CORE_CALL(core->act, action, device, first, second);
}

/* A forked child has nothing to give up, but its destructors still try. */
static inline gpupolicy_status unless_forked(gpupolicy_status status) {
  return status == GPUPOLICY_ERROR_FORKED ? GPUPOLICY_OK : status;
}

#endif
