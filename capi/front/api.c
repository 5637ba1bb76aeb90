/* The functions of gpupolicy.h: each checks its arguments and makes one call into the core. */
#pragma GCC visibility push(default)
#include "../gpupolicy.h"
#pragma GCC visibility pop

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "green.h"

const char *gpupolicy_error(void) { return last_error(); }

static gpupolicy_status fail_null(const char *name) { return fail(GPUPOLICY_ERROR_INVALID, "%s is NULL", name); }

static size_t size_of(const void *sized) { return *(const size_t *)sized; }

#define FIRST_OPTIONS_SIZE offsetof(gpupolicy_options, flags)
#define SECOND_OPTIONS_SIZE offsetof(gpupolicy_options, process_limit)

/* For the other structs, the checks below take the sizeof as the least that a caller may give. */
_Static_assert(FIRST_OPTIONS_SIZE == 64 && sizeof(gpupolicy_request) == 56 && sizeof(gpupolicy_block) == 296 &&
                   sizeof(gpupolicy_totals) == 80,
               "a struct has grown: go on serving the programs that were built with these sizes");

static gpupolicy_status check_size(const void *sized, size_t known, const char *name) {
  if (!sized) return fail_null(name);
  /* No struct here will ever fill a page, so a larger size was never set. */
  if (size_of(sized) < known || size_of(sized) > 4096) {
    return fail(GPUPOLICY_ERROR_INVALID, "%s->struct_size is %zu: set it to the struct's sizeof", name, size_of(sized));
  }
  return GPUPOLICY_OK;
}

/* A caller built on a later header is served as long as it leaves the new fields zero. */
static gpupolicy_status check_input(const void *sized, size_t known, const char *name) {
  TRY(check_size(sized, known, name));
  for (size_t at = known; at < size_of(sized); at++) {
    if (((const char *)sized)[at]) {
      return fail(GPUPOLICY_ERROR_INVALID, "%s sets a field that this library is too old to know", name);
    }
  }
  return GPUPOLICY_OK;
}

static void clear_output(void *sized, size_t size) {
  memset(sized, 0, size);
  *(size_t *)sized = size;
}

static gpupolicy_status read_options(const gpupolicy_options *given, gpupolicy_options *options) {
  size_t known = size_of(given) >= sizeof *given         ? sizeof *given
                 : size_of(given) >= SECOND_OPTIONS_SIZE ? SECOND_OPTIONS_SIZE
                                                         : FIRST_OPTIONS_SIZE;
  TRY(check_input(given, known, "options"));
  memcpy(options, given, known);
  if (options->flags & ~(uint64_t)GPUPOLICY_GATED) {
    return fail(GPUPOLICY_ERROR_INVALID, "options->flags is %#" PRIx64 ", which has an unknown flag", options->flags);
  }
  return GPUPOLICY_OK;
}

gpupolicy_status gpupolicy_open(const gpupolicy_options *given) {
  const core_table *core;
  gpupolicy_options options = {0};
  if (given) TRY(read_options(given, &options));
  TRY(core_load(&core));
  return CORE_CALL(core->open, given ? &options : NULL);
}

static gpupolicy_status swap(gpupolicy_options policy) {
  const core_table *core;
  TRY(core_load(&core));
  return CORE_CALL(core->swap, &policy);
}

gpupolicy_status gpupolicy_swap(const char *policy, const char *const *settings) {
  if (!policy || !*policy) return fail(GPUPOLICY_ERROR_INVALID, "no policy is named");
  return swap((gpupolicy_options){.policy = policy, .settings = settings});
}

gpupolicy_status gpupolicy_swap_module(const void *module, size_t module_size, const char *const *settings) {
  if (!module) return fail_null("module");
  return swap((gpupolicy_options){.module = module, .module_size = module_size, .settings = settings});
}

gpupolicy_status gpupolicy_set_limit(int device, const char *limit) {
  const core_table *core;
  TRY(core_load(&core));
  return CORE_CALL(core->set_limit, device, (char *)limit);
}

gpupolicy_status gpupolicy_trim(int device) { return unless_forked(act(CORE_TRIM, device, 0, 0)); }
gpupolicy_status gpupolicy_pause(void) { return act(CORE_PAUSE, GPUPOLICY_ALL_DEVICES, 0, 0); }
gpupolicy_status gpupolicy_resume(void) { return act(CORE_RESUME, GPUPOLICY_ALL_DEVICES, 0, 0); }

static gpupolicy_status check_tag(const char *tag) {
  return tag && *tag ? GPUPOLICY_OK : fail(GPUPOLICY_ERROR_INVALID, "no tag is named");
}

gpupolicy_status gpupolicy_pause_tag(const char *tag, uint32_t flags) {
  const core_table *core;
  TRY(check_tag(tag));
  if (flags & ~GPUPOLICY_DISCARD) return fail(GPUPOLICY_ERROR_INVALID, "flags is %#x, which has an unknown flag", flags);
  TRY(core_load(&core));
  return CORE_CALL(core->pause_tag, (char *)tag, flags & GPUPOLICY_DISCARD);
}

gpupolicy_status gpupolicy_resume_tag(const char *tag) {
  const core_table *core;
  TRY(check_tag(tag));
  TRY(core_load(&core));
  return CORE_CALL(core->resume_tag, (char *)tag);
}

/* Only a thread's outermost pair reaches the gate, so an inner one never waits for the outer. */
static __thread size_t gate_depth;

gpupolicy_status gpupolicy_enter(void) {
  const core_table *core;
  TRY(core_load(&core));
  if (core->entered()) return fail(GPUPOLICY_ERROR_FAILED, "a signal handler cannot enter the gate");
  if (gate_depth++ == 0) core->enter();
  return GPUPOLICY_OK;
}

gpupolicy_status gpupolicy_leave(void) {
  const core_table *core;
  if (in_forked_child()) return GPUPOLICY_OK;
  if (gate_depth == 0) return fail(GPUPOLICY_ERROR_INVALID, "this thread has not entered the gate");
  TRY(core_load(&core));
  if (--gate_depth == 0) core->leave();
  return GPUPOLICY_OK;
}

void gpupolicy_finish(void) {
  const core_table *core = core_join();
  if (core) core->finish(false);
}

static gpupolicy_status read_request(const gpupolicy_request *given, core_request *request) {
  TRY(check_input(given, sizeof *given, "request"));
  if (given->flags & ~GPUPOLICY_EVICTABLE) {
    return fail(GPUPOLICY_ERROR_INVALID, "request->flags is %#x, which has an unknown flag", given->flags);
  }
  if (given->flags & GPUPOLICY_EVICTABLE && given->graph) {
    return fail(GPUPOLICY_ERROR_INVALID, "a graph's block cannot be evictable");
  }
  *request = (core_request){
      .size = given->size,
      .stream = (uintptr_t)given->stream,
      .graph = given->graph,
      .client = given->client,
      .tag = given->tag,
      .device = given->device,
      .evictable = given->flags & GPUPOLICY_EVICTABLE,
  };
  return GPUPOLICY_OK;
}

/* The pool has the driver loaded and the primary context retained by now. */
static void ensure_context(int device) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!driver) return;
  int (*get_current)(void **) = dlsym(driver, "cuCtxGetCurrent");
  int (*set_current)(void *) = dlsym(driver, "cuCtxSetCurrent");
  int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
  int (*release)(int) = dlsym(driver, "cuDevicePrimaryCtxRelease_v2");
  void *context = NULL;
  if (get_current && set_current && retain && release && get_current(&context) == 0 && !context &&
      retain(&context, device) == 0) {
    set_current(context);
    release(device);
  }
  dlclose(driver);
}

gpupolicy_status gpupolicy_alloc(const gpupolicy_request *given, void **ptr) {
  static __thread bool has_allocated;
  const core_table *core;
  core_request request;
  uint64_t address = 0;
  if (!ptr) return fail_null("ptr");
  *ptr = NULL;
  TRY(read_request(given, &request));
  TRY(core_load(&core));
  TRY(CORE_CALL(core->alloc, &request, &address));
  if (!has_allocated && address) {
    has_allocated = true;
    ensure_context(request.device);
  }
  if (address) show_null_stream(request.device, given->stream);
  *ptr = (void *)(uintptr_t)address;
  return GPUPOLICY_OK;
}

gpupolicy_status gpupolicy_alloc_at(const gpupolicy_request *given, void *ptr) {
  const core_table *core;
  core_request request;
  TRY(read_request(given, &request));
  TRY(core_load(&core));
  return CORE_CALL(core->alloc_at, &request, (uintptr_t)ptr);
}

gpupolicy_status gpupolicy_free(int device, void *ptr, void *stream) {
  const core_table *core;
  if (!ptr) return GPUPOLICY_OK;
  gpupolicy_status status = core_load(&core);
  if (status != GPUPOLICY_OK) return unless_forked(status);
  show_null_stream(device, stream);
  return CORE_CALL(core->free, device, (uintptr_t)ptr, (uintptr_t)stream);
}

gpupolicy_status gpupolicy_record_stream(int device, void *ptr, void *stream) {
  if (!ptr) return GPUPOLICY_OK;
  show_null_stream(device, stream);
  return unless_forked(act(CORE_RECORD_STREAM, device, (uintptr_t)ptr, (uintptr_t)stream));
}

gpupolicy_status gpupolicy_pin(int device, void *ptr) {
  return ptr ? act(CORE_PIN, device, (uintptr_t)ptr, 0) : GPUPOLICY_OK;
}

gpupolicy_status gpupolicy_unpin(int device, void *ptr, void *stream) {
  if (!ptr) return GPUPOLICY_OK;
  show_null_stream(device, stream);
  return unless_forked(act(CORE_UNPIN, device, (uintptr_t)ptr, (uintptr_t)stream));
}

gpupolicy_status gpupolicy_anchor(int device, void *ptr) {
  return ptr ? act(CORE_ANCHOR, device, (uintptr_t)ptr, 0) : GPUPOLICY_OK;
}

gpupolicy_status gpupolicy_keep_stream(int device, void *stream) {
  return act(CORE_KEEP_STREAM, device, (uintptr_t)stream, 0);
}

gpupolicy_status gpupolicy_stream_done(int device, void *stream) {
  return unless_forked(act(CORE_STREAM_DONE, device, (uintptr_t)stream, 0));
}

gpupolicy_status gpupolicy_begin_capture(int device) { return act(CORE_BEGIN_CAPTURE, device, 0, 0); }
gpupolicy_status gpupolicy_end_capture(int device) { return unless_forked(act(CORE_END_CAPTURE, device, 0, 0)); }

gpupolicy_status gpupolicy_release_graph(int device, uint64_t graph) {
  return unless_forked(act(CORE_RELEASE_GRAPH, device, graph, 0));
}

gpupolicy_status gpupolicy_allow_peer(int device, int peer) { return act(CORE_ALLOW_PEER, device, (uint64_t)peer, 0); }

static void write_block(gpupolicy_block *to, size_t struct_size, const core_block *from) {
  clear_output(to, struct_size);
  to->ptr = (void *)(uintptr_t)from->ptr;
  to->size = from->size;
  to->host = from->host;
  to->device = from->device;
  strcpy(to->client, from->client);
  strcpy(to->tag, from->tag);
}

gpupolicy_status gpupolicy_find(int device, const void *address, gpupolicy_block *block) {
  const core_table *core;
  core_block found;
  TRY(check_size(block, sizeof *block, "block"));
  TRY(core_load(&core));
  if (!core->find(device, (uintptr_t)address, &found)) {
    return fail(GPUPOLICY_ERROR_UNKNOWN_BLOCK, "%p is in no live block of the pool", address);
  }
  write_block(block, block->struct_size, &found);
  return GPUPOLICY_OK;
}

gpupolicy_status gpupolicy_list_blocks(int device, gpupolicy_block *blocks, size_t capacity, size_t *count) {
  const core_table *core;
  if (!count) return fail_null("count");
  *count = 0;
  if (capacity) TRY(check_size(blocks, sizeof *blocks, "blocks"));
  TRY(core_load(&core));
  core_block *found = core->list(device, count);
  for (size_t i = 0, stride = capacity ? blocks->struct_size : 0; i < capacity && i < *count; i++) {
    write_block((gpupolicy_block *)((char *)blocks + i * stride), stride, &found[i]);
  }
  free(found);
  return GPUPOLICY_OK;
}

gpupolicy_status gpupolicy_get_totals(int device, gpupolicy_totals *totals) {
  const core_table *core;
  TRY(check_size(totals, sizeof *totals, "totals"));
  clear_output(totals, totals->struct_size);
  if (device < 0) return fail(GPUPOLICY_ERROR_INVALID, "totals are of one device, and %d is none", device);
  gpupolicy_status status = core_load(&core);
  if (status == GPUPOLICY_OK) core->totals(device, totals);
  return unless_forked(status);
}

gpupolicy_status gpupolicy_reset_peaks(int device) { return act(CORE_RESET_PEAKS, device, 0, 0); }

gpupolicy_status gpupolicy_stats_json(const char **json) {
  const core_table *core;
  char *text = NULL;
  if (!json) return fail_null("json");
  *json = NULL;
  TRY(core_load(&core));
  TRY(CORE_CALL(core->stats, &text));
  keep_text(STATS_TEXT, text);
  *json = text;
  return GPUPOLICY_OK;
}
