/* Gives a forked child a pool of its own, where the parent had opened one but not yet used CUDA.
 *
 * The parent's Go cannot be started again, and the loader takes a file only once.
 * So the child loads a copy of the core, and repeats what the parent had asked of its pool. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "loader.h"
#include "text.h"

/* A descriptor of a copy in memory, or -1. */
static int copy_of(const char *path) {
  int from = open(path, O_RDONLY | O_CLOEXEC), to = from < 0 ? -1 : memfd_create(CORE_FILE, MFD_CLOEXEC);
  for (ssize_t sent = 1; to >= 0 && sent != 0;) {
    if ((sent = sendfile(to, from, NULL, 1 << 30)) < 0 && errno != EINTR) {
      close(to);
      to = -1;
    }
  }
  if (from >= 0) close(from);
  return to;
}

static gpupolicy_status load_copy(const core_table *first, int generation, core_table **copy) {
  Dl_info original;
  int file = dladdr(first, &original) ? copy_of(original.dli_fname) : -1;
  if (file < 0) return fail(GPUPOLICY_ERROR_LIBRARY, "cannot copy the core for a forked child: %s", strerror(errno));
  /* The loader knows a library by its path, so each generation spells it with one more slash. */
  char path[96];
  snprintf(path, sizeof path, CORE_COPY "%.*s%d", generation, "////////////////////////////////", file);
  void *library = dlopen(path, RTLD_LAZY);
  close(file);
  if (!library) return fail(GPUPOLICY_ERROR_LIBRARY, "cannot load the core in a forked child: %s", dlerror());
  *copy = dlsym(library, CORE_TABLE);
  if (!*copy || (*copy)->version != CORE_VERSION || (*copy)->owner != getpid()) {
    return fail(GPUPOLICY_ERROR_LIBRARY, "cannot load the core in a forked child: it has been replaced since the parent did");
  }
  return GPUPOLICY_OK;
}

static gpupolicy_status repeat(const core_table *core, gpupolicy_adapter_deed deed) {
  switch (deed.kind) {
    case GPUPOLICY_ADAPTER_OPEN:
      return CORE_CALL(core->open, &deed.options);
    case GPUPOLICY_ADAPTER_SWAP:
      return CORE_CALL(core->swap, &deed.options);
    default:
      return CORE_CALL(core->set_limit, deed.device, (char *)deed.options.limit);
  }
}

gpupolicy_status raise_heir(const core_table *first, core_table *parents, int generation) {
  static core_table *copy; /* kept after a failure, for the next try */
  gpupolicy_status status = GPUPOLICY_OK;
  pthread_mutex_lock(&parents->raising_heir);
  if (!parents->heir) {
    if (!copy || copy->owner != getpid()) status = load_copy(first, generation, &copy);
    if (status == GPUPOLICY_OK) status = start_core(copy);
    for (size_t i = 0; i < parents->deed_count && status == GPUPOLICY_OK; i++) status = repeat(copy, parents->deeds[i]);
    if (status == GPUPOLICY_OK) parents->heir = copy;
  }
  pthread_mutex_unlock(&parents->raising_heir);
  return status;
}
