/* Names the library behind a call, so that reports and a policy's rules can tell them apart. */
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>

#include "preload.h"

/* The shared CUDA runtime calls for others. */
static const char runtime[] = "cudart";

/* By the start of a Python package's name, or else of a library's. */
static const struct {
  const char *prefix, *client;
} known[] = {
    {"torch_xla", "torch_xla"},
    {"_XLAC", "torch_xla"},
    {"torch", "torch"},
    {"c10", "torch"},
    {"jax", "jax"},
    {"xla_cuda", "jax"},
    {"cupy", "cupy"},
    {"tensorflow", "tensorflow"},
    {"numba", "numba"},
    {"rmm", "rmm"},
    {"taichi", "taichi"},
    {"cudart", runtime},
};

static const char *known_client(const char *name) {
  if (strncmp(name, "lib", 3) == 0) name += 3;
  for (size_t i = 0; i < COUNT(known); i++) {
    if (strncmp(name, known[i].prefix, strlen(known[i].prefix)) == 0) return known[i].client;
  }
  return NULL;
}

/* Threads that race may keep two. */
const char *lasting(const char *name, size_t length) {
  static struct entry {
    struct entry *next;
    char name[64];
  } *_Atomic entries;
  char wanted[sizeof entries->name];
  snprintf(wanted, sizeof wanted, "%.*s", (int)length, name);
  for (struct entry *e = entries; e; e = e->next) {
    if (strcmp(e->name, wanted) == 0) return e->name;
  }
  struct entry *added = malloc(sizeof *added);
  if (!added) return "";
  strcpy(added->name, wanted);
  added->next = entries;
  while (!atomic_compare_exchange_weak(&entries, &added->next, added)) {
  }
  return added->name;
}

static const char *client_of_file(const char *path) {
  const char *file = *path ? basename(path) : program_invocation_short_name;
  const char *client = known_client(file), *package = strstr(path, "-packages/");
  if (!client && package) client = known_client(package + strlen("-packages/"));
  if (client) return client;
  if (*path && strncmp(file, "lib", 3) == 0) file += 3;
  return lasting(file, strcspn(file, "."));
}

typedef struct {
  uintptr_t address;
  const char *client;
} call_site;

static int find_file(struct dl_phdr_info *file, size_t size, void *data) {
  (void)size;
  call_site *site = data;
  for (int i = 0; i < file->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &file->dlpi_phdr[i];
    if (segment->p_type == PT_LOAD && site->address - file->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
      site->client = client_of_file(file->dlpi_name);
      return 1;
    }
  }
  return 0;
}

static const char *client_of_address(uintptr_t address) {
  static __thread call_site seen[32];
  for (size_t i = 0; i < COUNT(seen) && seen[i].address; i++) {
    if (seen[i].address == address) return seen[i].client;
  }
  call_site site = {address, ""};
  dl_iterate_phdr(find_file, &site);
  memmove(seen + 1, seen, sizeof seen - sizeof *seen);
  seen[0] = site;
  return site.client;
}

/* Unwinding through the runtime costs more than the allocation. So each thread keeps
 * the return addresses that it found and where they lay, and next time only compares.
 * One that matches vouches for its function's frame, and so for the next one's place. */
typedef struct {
  const char *client;
  int depth;
  struct {
    uintptr_t offset, address;
  } frames[12];
} trail;

typedef struct {
  uintptr_t base, first; /* what offsets count from, and the return address into the runtime */
  bool reached, traceable;
  trail found;
} search;

static bool is_on(const trail *t, uintptr_t base) {
  for (int i = 0; i < t->depth; i++) {
    if (*(const uintptr_t *)(base + t->frames[i].offset) != t->frames[i].address) return false;
  }
  return t->depth > 0;
}

static _Unwind_Reason_Code visit_frame(struct _Unwind_Context *frame, void *data) {
  search *s = data;
  uintptr_t address = _Unwind_GetIP(frame), place = _Unwind_GetCFA(frame) - sizeof address;
  if (place < s->base || !address) return _URC_NO_REASON;
  /* Not every processor keeps a return address there. */
  s->traceable &= s->found.depth < (int)COUNT(s->found.frames) && *(const uintptr_t *)place == address;
  if (s->traceable) {
    s->found.frames[s->found.depth].offset = place - s->base;
    s->found.frames[s->found.depth++].address = address;
  }
  if ((s->reached |= address == s->first)) s->found.client = client_of_address(address);
  return s->found.client == runtime ? _URC_NO_REASON : _URC_NORMAL_STOP;
}

static __attribute__((noinline)) const char *client_behind_runtime(uintptr_t return_address) {
  static __thread trail trails[4];
  static __thread unsigned next;
  uintptr_t base = (uintptr_t)__builtin_frame_address(0);
  for (size_t i = 0; i < COUNT(trails); i++) {
    if (is_on(&trails[i], base)) return trails[i].client;
  }
  search s = {base, return_address, .traceable = true, .found.client = runtime};
  _Unwind_Backtrace(visit_frame, &s);
  if (s.traceable) trails[next++ % COUNT(trails)] = s.found;
  return s.found.client;
}

const char *client_at(const void *return_address) {
  const char *client = client_of_address((uintptr_t)return_address);
  return client == runtime ? client_behind_runtime((uintptr_t)return_address) : client;
}
