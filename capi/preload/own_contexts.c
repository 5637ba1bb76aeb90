/* Contexts that the program creates itself. Their kernels can reach the pool's pages,
 * so the engine must wait for their work too. */
#include <pthread.h>
#include <stdlib.h>

#include "preload.h"

/* An entry is never freed, so the list needs no lock. A later context takes it over. */
typedef struct entry {
  _Atomic CUcontext context;
  struct entry *next;
} entry;

static entry *_Atomic entries;

/* Keeps a context from being destroyed while the core first hears of it. */
static pthread_mutex_t reporting = PTHREAD_MUTEX_INITIALIZER;

void report_contexts(const gate_hooks *hooks) {
  pthread_mutex_lock(&reporting);
  for (entry *e = entries; e; e = e->next) {
    CUcontext context = e->context;
    if (context) hooks->note_context((uintptr_t)context);
  }
  pthread_mutex_unlock(&reporting);
}

static bool add_entry(CUcontext context) {
  for (entry *e = entries; e; e = e->next) {
    if (atomic_compare_exchange_strong(&e->context, &(CUcontext){NULL}, context)) return true;
  }
  entry *added = malloc(sizeof *added);
  if (!added) return false;
  *added = (entry){context, entries};
  while (!atomic_compare_exchange_weak(&entries, &added->next, added)) {
  }
  return true;
}

/* The core may hear of a context twice, but cannot miss one. */
static bool remember(CUcontext context) {
  if (!add_entry(context)) return false;
  const gate_hooks *hooks = core_hooks;
  if (hooks) hooks->note_context((uintptr_t)context);
  return true;
}

static bool forget(CUcontext context) {
  bool known = false;
  if (!context || in_forked_child()) return false;
  pthread_mutex_lock(&reporting);
  for (entry *e = entries; e; e = e->next)
    known |= atomic_compare_exchange_strong(&e->context, &(CUcontext){context}, NULL);
  pthread_mutex_unlock(&reporting);
  const gate_hooks *hooks = core_hooks;
  if (known && hooks) hooks->forget_context((uintptr_t)context);
  return known;
}

static CUresult after_create(CUresult result, CUcontext *context) {
  if (result != CUDA_SUCCESS || remember(*context)) return result;
  DRIVER(cuCtxDestroy_v2, *context);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

#define CREATE(symbol, context, ...)                                                    \
  ({                                                                                    \
    room_guess guess = {.device = device};                                              \
    CUresult result = MAKE_CONTEXT(device, DRIVER(symbol, context, __VA_ARGS__));       \
    while (guessed_room(result, &guess)) result = DRIVER(symbol, context, __VA_ARGS__); \
    after_create(result, context);                                                      \
  })

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
  return CREATE(cuCtxCreate_v2, context, flags, device);
}

CUresult cuCtxCreate_v3(CUcontext *context, void *affinities, int count, unsigned flags, CUdevice device) {
  return CREATE(cuCtxCreate_v3, context, affinities, count, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, void *parameters, unsigned flags, CUdevice device) {
  return CREATE(cuCtxCreate_v4, context, parameters, flags, device);
}

#define DESTROY(symbol, context)                                                       \
  ({                                                                                   \
    bool known = forget(context);                                                      \
    if (context) note((core_event){CORE_CONTEXT_GONE, .context = (uintptr_t)context}); \
    CUresult result = DRIVER(symbol, context);                                         \
    if (result != CUDA_SUCCESS && known) remember(context);                            \
    result;                                                                            \
  })

CUresult cuCtxDestroy(CUcontext context) { return DESTROY(cuCtxDestroy, context); }

CUresult cuCtxDestroy_v2(CUcontext context) { return DESTROY(cuCtxDestroy_v2, context); }

/* Without a cuCtxAttach, which turns the gate off, this is the context's end. */
CUresult cuCtxDetach(CUcontext context) { return DESTROY(cuCtxDetach, context); }
