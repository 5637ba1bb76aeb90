/* Libraries loaded with RTLD_DEEPBIND, such as Taichi's. They bind to their own
 * dependencies ahead of any preloaded library, so their links to dlsym and to the
 * driver are pointed here once they are loaded. Dropping the flag would not do:
 * they use it to keep their other symbols apart. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "links.h"
#include "preload.h"

typedef void *dlopen_function(const char *path, int flags);

static dlopen_function *real_dlopen(void) {
  static dlopen_function *_Atomic found;
  if (!found) found = next_symbol("dlopen");
  return found;
}

static void redirect(const object *o, void **link, void *target) {
  static pthread_mutex_t unsealing = PTHREAD_MUTEX_INITIALIZER;
  size_t page_size = getpagesize();
  uintptr_t page = (uintptr_t)link & -page_size;
  bool sealed = page >= o->sealed_from && page < o->sealed_to;
  if (*link == target) return;
  pthread_mutex_lock(&unsealing);
  if (!sealed || mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) == 0) *link = target;
  if (sealed) mprotect((void *)page, page_size, PROT_READ);
  pthread_mutex_unlock(&unsealing);
}

static void relink(const object *o, const char *symbol, void **link) {
  void *target = strcmp(symbol, "dlsym") == 0    ? (void *)dlsym
                 : strcmp(symbol, "dlopen") == 0 ? (void *)dlopen
                                                 : replacement_for(symbol);
  if (target) redirect(o, link, target);
}

static int find_sealed_pages(struct dl_phdr_info *file, size_t size, void *data) {
  (void)size;
  object *o = data;
  if (file->dlpi_addr != o->base) return 0;
  for (const ElfW(Phdr) *segment = file->dlpi_phdr; segment < file->dlpi_phdr + file->dlpi_phnum; segment++) {
    if (segment->p_type != PT_GNU_RELRO) continue;
    uintptr_t start = o->base + segment->p_vaddr, page_mask = -(uintptr_t)getpagesize();
    o->sealed_from = start & page_mask;
    o->sealed_to = (start + segment->p_memsz) & page_mask;
  }
  return 1;
}

typedef struct {
  size_t count;
  struct link_map *maps[128];
} visited;

/* A library's dependencies are bound in the same way as the library. */
static void relink_library(void *library, visited *done) {
  struct link_map *map;
  if (dlinfo(library, RTLD_DI_LINKMAP, &map) != 0 || is_exempt(map->l_name) || done->count == COUNT(done->maps)) return;
  for (size_t i = 0; i < done->count; i++) {
    if (done->maps[i] == map) return;
  }
  done->maps[done->count++] = map;

  object o = {.base = map->l_addr, .dynamic = map->l_ld};
  dl_iterate_phdr(find_sealed_pages, &o);
  each_link(&o, relink);
  const char *names = dynamic_table(&o, DT_STRTAB);
  for (const ElfW(Dyn) *entry = o.dynamic; entry->d_tag != DT_NULL; entry++) {
    void *needed = entry->d_tag == DT_NEEDED ? real_dlopen()(names + entry->d_un.d_val, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!needed) continue;
    relink_library(needed, done);
    dlclose(needed);
  }
}

static void *dlopen_deep(const char *path, int flags) {
  void *library = real_dlopen()(path, flags);
  if (library) {
    relink_library(library, &(visited){0});
    dlerror();
  }
  return library;
}

/* Whether the loader might find another file if this library asked for it. */
static bool depends_on_caller(const char *path, const void *caller) {
  Dl_info info;
  struct link_map *asker;
  if (strchr(path, '$')) return true;
  return !strchr(path, '/') && dladdr1(caller, &info, (void **)&asker, RTLD_DL_LINKMAP) &&
         (dynamic_entry(asker->l_ld, DT_RUNPATH) || dynamic_entry(asker->l_ld, DT_RPATH));
}

static __attribute__((noinline)) dlopen_function *choose_dlopen(const char *path, int flags, const void *caller) {
  bool deep = path && flags & RTLD_DEEPBIND && !depends_on_caller(path, caller);
  return deep ? dlopen_deep : real_dlopen();
}

EXPORT JUMPS void *dlopen(const char *path, int flags) { JUMP choose_dlopen(path, flags, CALLER)(path, flags); }
