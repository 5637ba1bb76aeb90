#include "loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "text.h"

const core_table *_Atomic loaded_core;

static atomic_bool started; /* from just before Go's threads may exist */
static atomic_bool forked;

bool in_forked_child(void) { return atomic_load_explicit(&forked, memory_order_relaxed); }

static void after_fork(void) {
  if (started) {
    forked = true;
    loaded_core = NULL;
  }
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, after_fork); }

static void finish_at_exit(void) {
  const core_table *core = core_if_loaded();
  if (core) core->finish();
}

/* The core's handle is never closed: Go cannot be unloaded. Binding is lazy because
 * the core refers to NVML functions that only a later dlopen provides. */
static void *find_loaded(void) { return dlopen(CORE_FILE, RTLD_LAZY | RTLD_NOLOAD); }

/* Go's monitor thread looks every 20 us for a caller that has gone back to C, takes its
 * processor away and falls asleep, so that the next call pays a system call to wake it.
 * Threads inherit their timer slack: with this much it looks too seldom for that to show. */
#define GO_TIMER_SLACK_NS 2000000UL

static void *load_with_slack_timers(const char *path) {
  int own = prctl(PR_GET_TIMERSLACK);
  if (own > 0) prctl(PR_SET_TIMERSLACK, GO_TIMER_SLACK_NS);
  void *library = dlopen(path, RTLD_LAZY);
  if (own > 0) prctl(PR_SET_TIMERSLACK, (unsigned long)own);
  return library;
}

static void *load_from_own_folder(void) {
  char path[PATH_MAX + sizeof "/" CORE_FILE] = "";
  Dl_info info;
  struct link_map *self;
  if (dladdr1(&started, &info, (void **)&self, RTLD_DL_LINKMAP) && dlinfo(self, RTLD_DI_ORIGIN, path) == 0) {
    strcat(path, "/");
  }
  strcat(path, CORE_FILE);

  /* Go's threads inherit this mask, so the program's signals go to its own threads. */
  sigset_t all, before;
  struct sigaction on_pipe;
  sigaction(SIGPIPE, NULL, &on_pipe);
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  void *library = load_with_slack_timers(path);
  /* Go has put a handler there, which exec would turn into the default action. */
  if (on_pipe.sa_handler == SIG_IGN) sigaction(SIGPIPE, &on_pipe, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return library;
}

static gpupolicy_status fail_forked(void) {
  return fail(GPUPOLICY_ERROR_FORKED,
              "the pool cannot be used in a child forked after the parent opened it: start the child with exec "
              "(in Python, the \"spawn\" start method), or fork before the first use");
}

static gpupolicy_status attach(void *library, const core_table **core) {
  const core_table *table = dlsym(library, CORE_TABLE);
  if (!table || table->version != CORE_VERSION) {
    return fail(GPUPOLICY_ERROR_LIBRARY,
                "the " CORE_FILE " in this process is from another version of gpupolicy: use one installation");
  }
  if (table->owner != getpid()) { /* another library loaded it before the fork */
    forked = true;
    return fail_forked();
  }
  if (!atomic_exchange(&loaded_core, table)) atexit(finish_at_exit);
  *core = table;
  return GPUPOLICY_OK;
}

/* It takes no lock of its own: dlopen has one, and may be calling from a constructor. */
gpupolicy_status core_load_slowly(const core_table **core) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (forked) return fail_forked();
  pthread_once(&once, watch_forks);
  started = true;
  void *library = find_loaded();
  if (!library) library = load_from_own_folder();
  if (!library) {
    return fail(GPUPOLICY_ERROR_LIBRARY, "cannot load the core, which belongs beside this library: %s", dlerror());
  }
  return attach(library, core);
}

const core_table *core_join(void) {
  const core_table *core = core_if_loaded();
  if (!core && !forked && find_loaded()) core_load_slowly(&core);
  return core;
}
