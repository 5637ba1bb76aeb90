/* Loads the Go core at first use, and keeps forked children out of it: they have
 * none of Go's threads, so a call into Go would hang. */
#ifndef GPUPOLICY_LOADER_H
#define GPUPOLICY_LOADER_H

#include <stdatomic.h>

#include "../core/table.h"

/* NULL until the core is loaded, and again in a forked child. */
extern const core_table *_Atomic loaded_core;

static inline const core_table *core_if_loaded(void) {
  return atomic_load_explicit(&loaded_core, memory_order_acquire);
}

gpupolicy_status core_load_slowly(const core_table **core);

/* Sets *core, or this thread's error. */
static inline gpupolicy_status core_load(const core_table **core) {
  return (*core = core_if_loaded()) ? GPUPOLICY_OK : core_load_slowly(core);
}

/* The core if any library of this process has loaded it, or else NULL. */
const core_table *core_join(void);

/* For a library that learns of the pool as another opens it. */
void core_adopt(const core_table *table);

/* Whether this is a forked child that can have no pool. */
bool in_forked_child(void);

/* As gpupolicy_adapter_inherit. */
void core_inherit(const gpupolicy_adapter_deed *deeds, size_t count);

/* Starts Go, or sets this thread's error. */
gpupolicy_status start_core(const core_table *table);

/* Sets parents->heir. first is the core that came from its file, and generation counts from 1. */
gpupolicy_status raise_heir(const core_table *first, core_table *parents, int generation);

#endif
