#include "loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../core/stack.h"
#include "text.h"

const core_table *_Atomic loaded_core;

static atomic_bool started; /* from just before Go's threads may exist */
static atomic_bool forked;

static core_table *_Atomic first_core; /* once it has been seen */

/* The core of this process, or else of the nearest that it was forked from. */
static core_table *latest_core(int *generation) {
  core_table *table = first_core;
  for (*generation = 1; table && table->heir; table = table->heir) ++*generation;
  return table;
}

bool in_forked_child(void) {
  int generation;
  if (!atomic_load_explicit(&forked, memory_order_relaxed) || core_if_loaded()) return false;
  core_table *latest = latest_core(&generation);
  return !latest || (latest->owner != getpid() && !latest->deeds);
}

static void after_fork(void) {
  int generation;
  core_table *latest = latest_core(&generation);
  if (latest) latest->deeds = NULL; /* they were for the parent */
  if (started) {
    forked = true;
    loaded_core = NULL;
  }
}

static void add_fork_handler(void) { pthread_atfork(NULL, NULL, after_fork); }

static void watch_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, add_fork_handler);
  started = true;
}

static void finish(bool abrupt) {
  const core_table *core = core_if_loaded();
  if (core) core->finish(abrupt);
}

static void finish_at_exit(void) { finish(false); }
static void finish_at_quick_exit(void) { finish(true); }

/* The core's handle is never closed: Go cannot be unloaded. Binding is lazy because
 * the core refers to NVML functions that only a later dlopen provides. */
static void *find_loaded(void) { return dlopen(CORE_FILE, RTLD_LAZY | RTLD_NOLOAD); }

static void *load_from_own_folder(void) {
  char path[PATH_MAX + sizeof "/" CORE_FILE] = "";
  Dl_info info;
  struct link_map *self;
  if (dladdr1(&started, &info, (void **)&self, RTLD_DL_LINKMAP) && dlinfo(self, RTLD_DI_ORIGIN, path) == 0) {
    strcat(path, "/");
  }
  strcat(path, CORE_FILE);
  return dlopen(path, RTLD_LAZY);
}

static gpupolicy_status fail_forked(void) {
  return fail(GPUPOLICY_ERROR_FORKED,
              "the pool cannot be used in a child forked after the parent used it: start the child with exec "
              "(in Python, the \"spawn\" start method), or fork before the first use");
}

gpupolicy_status start_core(const core_table *table) {
  char *error = NULL;
  gpupolicy_status status = table->start(&error);
  if (status != GPUPOLICY_OK) keep_text(ERROR_TEXT, error);
  return status;
}

static bool recognize(void *library) {
  core_table *table = library ? dlsym(library, CORE_TABLE) : NULL;
  if (table && table->version == CORE_VERSION) first_core = table;
  return first_core;
}

void core_inherit(const gpupolicy_adapter_deed *deeds, size_t count) {
  int generation;
  if (!recognize(find_loaded())) return;
  core_table *parents = latest_core(&generation);
  parents->deeds = deeds;
  parents->deed_count = count;
  pthread_mutex_init(&parents->raising_heir, NULL);
}

static void publish(const core_table *table) {
  if (!atomic_exchange(&loaded_core, table)) {
    atexit(finish_at_exit);
    at_quick_exit(finish_at_quick_exit);
  }
}

static gpupolicy_status attach(void *library, const core_table **core) {
  if (!recognize(library)) {
    return fail(GPUPOLICY_ERROR_LIBRARY,
                "the " CORE_FILE " in this process is from another version of gpupolicy: use one installation");
  }
  int generation;
  core_table *table = latest_core(&generation);
  if (table->owner != getpid()) { /* this or another library loaded it before the fork */
    forked = true;
    if (!table->deeds) return fail_forked();
    gpupolicy_status raised = raise_heir(first_core, table, generation);
    if (raised != GPUPOLICY_OK) return raised;
    table = table->heir;
  }
  gpupolicy_status status = start_core(table);
  if (status != GPUPOLICY_OK) return status;
  publish(table);
  *core = table;
  return GPUPOLICY_OK;
}

void core_adopt(const core_table *table) {
  if (!table || core_if_loaded() || !recognize(find_loaded())) return;
  watch_forks();
  publish(table);
}

typedef struct {
  const core_table **core;
  gpupolicy_status status;
} loading;

static void load(void *data) {
  loading *job = data;
  void *library = find_loaded();
  if (!library) library = load_from_own_folder();
  job->status = library ? attach(library, job->core)
                        : fail(GPUPOLICY_ERROR_LIBRARY, "cannot load the core, which belongs beside this library: %s", dlerror());
}

/* It takes no lock and uses no thread of its own: dlopen has a lock, and may be calling from a constructor. */
gpupolicy_status core_load_slowly(const core_table **core) {
  if (in_forked_child()) return fail_forked();
  watch_forks();
  loading job = {.core = core};
  spare_stack *stack = map_stack();
  run_on_stack(stack, load, &job);
  unmap_stack(stack);
  return job.status;
}

const core_table *core_join(void) {
  const core_table *core = core_if_loaded();
  if (core || in_forked_child() || !recognize(find_loaded())) return core;
  int generation;
  core_table *latest = latest_core(&generation);
  if (latest->owner == getpid() || !latest->deeds) core_load_slowly(&core); /* an heir is raised only for use */
  return core;
}
