/* The C API, on the fake driver. */
#include <glob.h>
#include <sys/prctl.h>

#include "client.h"

#define OPTIONS(...) &(gpupolicy_options){.struct_size = sizeof(gpupolicy_options), __VA_ARGS__}
#define REQUEST(...) &(gpupolicy_request){.struct_size = sizeof(gpupolicy_request), __VA_ARGS__}
#define SETTINGS(...) \
  (const char *[]) { __VA_ARGS__, NULL }

static void *take(const gpupolicy_request *request) {
  void *ptr;
  OK(gpupolicy_alloc(request, &ptr));
  return ptr;
}

static gpupolicy_block find(const void *address) {
  gpupolicy_block block = {.struct_size = sizeof block};
  OK(gpupolicy_find(GPUPOLICY_ALL_DEVICES, address, &block));
  return block;
}

CASE(open_leaves_the_driver_alone) {
  CHECK(!is_mapped("libgpupolicy-core"));
  OK(gpupolicy_open(OPTIONS(.policy = "fraction", .limit = "50%")));
  CHECK(totals(0).limit_share == 0.5 && totals(0).held == 0);
  CHECK(take(REQUEST(.size = 0)) == NULL);
  OK(gpupolicy_trim(GPUPOLICY_ALL_DEVICES));
  CHECK(stats_have("{\"policy\":\"fraction\",\"devices\":[]}"));
  CHECK(fakecuda_get("*", 0) == 0);
}

CASE(bad_options_change_nothing) {
  FAILS(gpupolicy_open(OPTIONS(.policy = "lazyinnit")), INVALID, "lazyinit");
  FAILS(gpupolicy_open(OPTIONS(.settings = SETTINGS("idel=1s"))), INVALID, "idle");
  FAILS(gpupolicy_open(OPTIONS(.settings = SETTINGS("idle"))), INVALID, "KEY=VALUE");
  FAILS(gpupolicy_open(OPTIONS(.limit = "8G")), INVALID, "8GiB");
  FAILS(gpupolicy_open(OPTIONS(.exclusive = 7)), INVALID, "GPUPOLICY_ON");
  FAILS(gpupolicy_open(OPTIONS(.module = "junk", .module_size = 4)), INVALID, "module");
  FAILS(gpupolicy_open(OPTIONS(.module_size = 4)), INVALID, "not a module");
  FAILS(gpupolicy_open(OPTIONS(.policy = "spill", .module = "junk", .module_size = 4)), INVALID, "not both");
  FAILS(gpupolicy_open(&(gpupolicy_options){0}), INVALID, "struct_size");
  OK(gpupolicy_open(OPTIONS(.policy = "spill")));
}

CASE(second_open_must_agree) {
  OK(gpupolicy_open(OPTIONS(.settings = SETTINGS("idle=1s"), .limit = "1GiB")));
  OK(gpupolicy_open(OPTIONS(.policy = "lazyinit", .settings = SETTINGS("idle=1s"), .limit = "1024MiB")));
  OK(gpupolicy_open(NULL));
  FAILS(gpupolicy_open(OPTIONS(.settings = SETTINGS("idle=2s"), .limit = "1GiB")), CONFLICT, "idle");
}

CASE(open_joins_a_pool_from_the_environment) {
  OK(gpupolicy_trim(0)); /* Go is up before the variable is set */
  setenv("GPUPOLICY_LIMIT", "64MiB", 1);
  void *early = take(REQUEST(.size = MiB));
  CHECK(totals(0).limit == 64 * MiB);
  FAILS(gpupolicy_open(OPTIONS(.exclusive = GPUPOLICY_ON)), CONFLICT, "exclusive");
  OK(gpupolicy_open(OPTIONS(.policy = "spill", .limit = "128MiB")));
  CHECK(stats_have("\"policy\":\"spill\"") && totals(0).limit == 128 * MiB);
  OK(gpupolicy_free(0, early, NULL));
}

CASE(structs_may_grow) {
  struct {
    gpupolicy_request known;
    uint64_t later;
  } request = {{.struct_size = sizeof request, .size = 512}, 0};
  void *ptr = take(&request.known);
  request.later = 1;
  FAILS(gpupolicy_alloc(&request.known, &ptr), INVALID, "too old");
  take(REQUEST(.size = 700, .tag = "second"));

  struct {
    gpupolicy_block known;
    uint64_t later;
  } blocks[3] = {{{.struct_size = sizeof *blocks}, 9}, {.later = 9}, {.later = 9}};
  size_t count;
  OK(gpupolicy_list_blocks(0, NULL, 0, &count));
  CHECK(count == 2);
  OK(gpupolicy_list_blocks(0, &blocks->known, 1, &count));
  CHECK(count == 2 && blocks[0].later == 0 && blocks[1].later == 9);
  OK(gpupolicy_list_blocks(GPUPOLICY_ALL_DEVICES, &blocks->known, 3, &count));
  CHECK(blocks[0].known.size + blocks[1].known.size == 1212 && blocks[0].known.ptr < blocks[1].known.ptr);
  CHECK(blocks[2].later == 9);
}

CASE(options_of_the_first_release_promise_no_gate) {
  size_t first = offsetof(gpupolicy_options, flags);
  FAILS(gpupolicy_open(OPTIONS(.flags = 2)), INVALID, "unknown flag");
  FAILS(gpupolicy_open(&(gpupolicy_options){.struct_size = first - 1}), INVALID, "struct_size");
  OK(gpupolicy_open(&(gpupolicy_options){.struct_size = first, .flags = GPUPOLICY_GATED}));
  FAILS(gpupolicy_open(OPTIONS(.flags = GPUPOLICY_GATED)), CONFLICT, "GPUPOLICY_GATED is false");
}

CASE(every_open_must_promise_the_gate) {
  OK(gpupolicy_open(OPTIONS(.flags = GPUPOLICY_GATED)));
  OK(gpupolicy_open(OPTIONS(.flags = GPUPOLICY_GATED)));
  OK(gpupolicy_open(NULL));
  FAILS(gpupolicy_open(OPTIONS()), CONFLICT, "GPUPOLICY_GATED is true");
}

static void *leave_for_another(void *unused) {
  FAILS(gpupolicy_leave(), INVALID, "has not entered");
  return unused;
}

CASE(enter_and_leave_pair_up_on_one_thread) {
  pthread_t other;
  OK(gpupolicy_enter());
  OK(gpupolicy_enter());
  OK(pthread_create(&other, NULL, leave_for_another, NULL));
  OK(pthread_join(other, NULL));
  OK(gpupolicy_leave());
  OK(gpupolicy_leave());
  FAILS(gpupolicy_leave(), INVALID, "has not entered");
}

CASE(bad_requests) {
  void *ptr = &ptr;
  char name[130] = "";
  memset(name, 'x', 129);
  FAILS(gpupolicy_free(0, ptr, NULL), UNKNOWN_BLOCK, "not a live block");
  FAILS(gpupolicy_alloc(NULL, &ptr), INVALID, "NULL");
  CHECK(ptr == NULL);
  FAILS(gpupolicy_alloc(REQUEST(.size = 1), NULL), INVALID, "NULL");
  FAILS(gpupolicy_alloc(REQUEST(.size = 1, .flags = 2), &ptr), INVALID, "flag");
  FAILS(gpupolicy_alloc(REQUEST(.size = 1, .tag = name), &ptr), INVALID, "128");
  FAILS(gpupolicy_alloc(REQUEST(.size = 1, .device = -1), &ptr), INVALID, "-1");
  FAILS(gpupolicy_alloc(REQUEST(.size = 1, .device = 5), &ptr), FAILED, "5");
  FAILS(gpupolicy_alloc(REQUEST(.size = SIZE_MAX), &ptr), OUT_OF_MEMORY, "cannot allocate");
  FAILS(gpupolicy_pause_tag(NULL, GPUPOLICY_DISCARD), INVALID, "no tag");
  FAILS(gpupolicy_pause_tag("kv", 2), INVALID, "unknown flag");
  FAILS(gpupolicy_resume_tag(""), INVALID, "no tag");
  FAILS(gpupolicy_set_limit(0, "90"), INVALID, "90%");

  ptr = take(REQUEST(.size = 4096, .tag = name + 1));
  CHECK(strcmp(find(ptr).tag, name + 1) == 0);
  FAILS(gpupolicy_pin(0, ptr), INVALID, "evictable");
  FAILS(gpupolicy_free(GPUPOLICY_ALL_DEVICES, (char *)ptr + 512, NULL), UNKNOWN_BLOCK, "not a live block");
  OK(gpupolicy_free(GPUPOLICY_ALL_DEVICES, ptr, NULL));
  FAILS(gpupolicy_free(0, ptr, NULL), UNKNOWN_BLOCK, "not a live block");
  OK(gpupolicy_free(0, NULL, NULL));
}

CASE(limit_totals_and_trim) {
  char tag[] = "weights";
  void *refused;
  OK(gpupolicy_set_limit(0, "64MiB"));
  char *ptr = take(REQUEST(.size = 48 * MiB, .client = "me", .tag = tag));
  tag[0] = '?'; /* the pool has its own copy */
  gpupolicy_block block = find(ptr + MiB);
  CHECK(block.ptr == ptr && block.size == 48 * MiB && !strcmp(block.client, "me") && !strcmp(block.tag, "weights"));
  FAILS(gpupolicy_alloc(REQUEST(.size = 48 * MiB), &refused), OUT_OF_MEMORY, "64.0 MiB");
  OK(gpupolicy_set_limit(GPUPOLICY_ALL_DEVICES, NULL));
  OK(gpupolicy_free(0, take(REQUEST(.size = 48 * MiB)), NULL));
  OK(gpupolicy_trim(0));
  gpupolicy_totals now = totals(0);
  CHECK(now.live == 48 * MiB && now.held == 48 * MiB && now.peak_live == 96 * MiB && now.peak_held == 96 * MiB);
  CHECK(now.allocations == 2 && now.frees == 1 && now.refusals == 1 && now.limit == 0);
  CHECK(fakecuda_get("device_bytes", 0) == now.held);
  OK(gpupolicy_reset_peaks(0));
  CHECK(totals(0).peak_live == 48 * MiB);
}

CASE(swap_by_name_path_and_bytes) {
  static char module[8 << 20];
  const char *path = getenv("SPILL_MODULE");
  size_t size = fread(module, 1, sizeof module, fopen(path, "rb"));
  take(REQUEST(.size = MiB));
  OK(gpupolicy_swap(path, NULL));
  CHECK(stats_have("\"policy\":\"spill\""));
  OK(gpupolicy_swap("fraction", SETTINGS("size=256MiB")));
  CHECK(totals(0).held > 200 * MiB);
  FAILS(gpupolicy_swap_module(module, size / 2, NULL), INVALID, "module");
  FAILS(gpupolicy_swap(NULL, NULL), INVALID, "no policy");
  CHECK(!stats_have("spill"));
  OK(gpupolicy_swap_module(module, size, SETTINGS("order=oldest", "max_host=1GiB")));
  CHECK(stats_have("\"policy\":\"spill\""));
}

CASE(data_survives_eviction_and_pause) {
  OK(gpupolicy_open(OPTIONS(.policy = "spill", .limit = "32MiB")));
  void *cold = take(REQUEST(.size = 32 * MiB, .flags = GPUPOLICY_EVICTABLE));
  OK(gpupolicy_pin(0, cold));
  memset(cold, 1, 32 * MiB);
  OK(gpupolicy_unpin(0, cold, NULL));
  FAILS(gpupolicy_unpin(0, cold, NULL), INVALID, "not pinned");
  void *hot = take(REQUEST(.size = 32 * MiB));
  memset(hot, 2, 32 * MiB);
  CHECK(find(cold).host == 32 * MiB && find(hot).host == 0);
  OK(gpupolicy_pause());
  CHECK(totals(0).held == 0);
  OK(gpupolicy_set_limit(0, "16MiB"));
  FAILS(gpupolicy_resume(), OUT_OF_MEMORY, "stays on the host");
  OK(gpupolicy_set_limit(0, NULL));
  OK(gpupolicy_resume());
  CHECK(find(hot).host == 0 && all_bytes((uintptr_t)cold, 32 * MiB, 1) && all_bytes((uintptr_t)hot, 32 * MiB, 2));
}

CASE(a_tag_is_paused_or_discarded) {
  size_t size = 32 * MiB + 512; /* so that the two share a page */
  void *kept = take(REQUEST(.size = size)), *cache = take(REQUEST(.size = size, .tag = "kv"));
  memset(kept, 1, size);
  memset(cache, 2, size);
  uint64_t held = totals(0).held;
  for (int discard = 0; discard < 2; discard++) {
    OK(gpupolicy_pause_tag("kv", discard ? GPUPOLICY_DISCARD : 0));
    CHECK(totals(0).held <= held - 16 * MiB && all_bytes((uintptr_t)kept, size, 1));
    OK(gpupolicy_resume_tag("kv"));
    OK(cuCtxSynchronize());
    CHECK(find(cache).host == 0 && all_bytes((uintptr_t)cache, size, discard ? 0 : 2));
    CHECK(all_bytes((uintptr_t)kept, size, 1));
  }
}

CASE(behind_a_gate_spill_moves_what_is_not_anchored) {
  OK(gpupolicy_open(OPTIONS(.policy = "spill", .limit = "64MiB", .flags = GPUPOLICY_GATED)));
  void *anchored = take(REQUEST(.size = 32 * MiB)), *cold = take(REQUEST(.size = 32 * MiB));
  OK(gpupolicy_anchor(GPUPOLICY_ALL_DEVICES, anchored));
  FAILS(gpupolicy_anchor(0, &cold), UNKNOWN_BLOCK, "not a live block");
  OK(gpupolicy_enter());
  OK(cuMemsetD8Async((uintptr_t)cold, 1, 32 * MiB, NULL));
  OK(gpupolicy_leave());
  void *hot = take(REQUEST(.size = 32 * MiB));
  CHECK(find(anchored).host == 0 && find(cold).host == 32 * MiB && find(hot).host == 0);
  CHECK(all_bytes((uintptr_t)cold, 32 * MiB, 1));
}

CASE(nothing_moves_until_the_outermost_leave) {
  OK(gpupolicy_enter()); /* even before the pool is open */
  OK(gpupolicy_open(OPTIONS(.policy = "spill", .limit = "32MiB", .flags = GPUPOLICY_GATED)));
  void *cold = take(REQUEST(.size = 32 * MiB));
  OK(gpupolicy_enter());
  OK(gpupolicy_leave());
  void *hot = take(REQUEST(.size = 32 * MiB));
  CHECK(find(cold).host == 0 && find(hot).host == 32 * MiB && stats_have("last_gate_failure"));
  OK(gpupolicy_leave());
}

CASE(recorded_streams_are_waited_for) {
  CUstream side;
  OK(gpupolicy_set_limit(0, "16MiB"));
  void *first = take(REQUEST(.size = 16 * MiB));
  OK(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
  OK(fakecuda_hold(side, 1));
  OK(cuMemsetD8Async((uintptr_t)first, 1, 16 * MiB, side));
  OK(gpupolicy_record_stream(0, first, side));
  OK(gpupolicy_free(0, first, NULL));
  void *second = take(REQUEST(.size = 16 * MiB));
  OK(cuMemsetD8Async((uintptr_t)second, 2, 16 * MiB, NULL));
  OK(fakecuda_hold(side, 0));
  OK(cuCtxSynchronize());
  CHECK(all_bytes((uintptr_t)second, 16 * MiB, 2));
}

static void *overwrite_on_own_stream(void *unused) {
  (void)unused;
  void *ptr = take(REQUEST(.size = 16 * MiB, .stream = CU_STREAM_PER_THREAD));
  OK(cuMemsetD8Async((uintptr_t)ptr, 2, 16 * MiB, CU_STREAM_PER_THREAD));
  return ptr;
}

CASE(per_thread_streams_stay_apart_when_kept) {
  pthread_t other;
  void *second;
  OK(gpupolicy_set_limit(0, "16MiB"));
  OK(gpupolicy_keep_stream(0, CU_STREAM_PER_THREAD));
  void *first = take(REQUEST(.size = 16 * MiB, .stream = CU_STREAM_PER_THREAD));
  OK(fakecuda_hold(CU_STREAM_PER_THREAD, 1));
  OK(cuMemsetD8Async((uintptr_t)first, 1, 16 * MiB, CU_STREAM_PER_THREAD));
  OK(gpupolicy_free(0, first, CU_STREAM_PER_THREAD));
  OK(pthread_create(&other, NULL, overwrite_on_own_stream, NULL));
  OK(pthread_join(other, &second));
  OK(fakecuda_hold(CU_STREAM_PER_THREAD, 0));
  OK(cuCtxSynchronize());
  CHECK(all_bytes((uintptr_t)second, 16 * MiB, 2));
}

/* On the null stream each call must ask which context is current, in case it is a green one. */
static uint64_t needless_calls(int null_stream) {
  return fakecuda_get("*", 0) - (null_stream ? fakecuda_get("cuCtxGetCurrent", 0) : 0);
}

CASE(cached_pairs_call_no_driver) {
  CUstream kept;
  OK(gpupolicy_open(OPTIONS(.policy = "fraction", .settings = SETTINGS("size=64MiB")))); /* it has no timer */
  take(REQUEST(.size = 512));
  OK(cuStreamCreate(&kept, 0));
  OK(gpupolicy_keep_stream(0, kept));
  CUstream streams[] = {NULL, CU_STREAM_LEGACY, kept};
  for (int s = 0; s < 3; s++) {
    uint64_t calls = 0;
    for (int i = 0; i < 100; i++) {
      if (i == 1) calls = needless_calls(streams[s] != kept);
      OK(gpupolicy_free(0, take(REQUEST(.size = 4 * MiB, .stream = streams[s], .client = "me")), streams[s]));
    }
    CHECK(needless_calls(streams[s] != kept) == calls);
  }
  OK(gpupolicy_stream_done(GPUPOLICY_ALL_DEVICES, kept));
  OK(cuStreamDestroy_v2(kept));
  OK(gpupolicy_trim(0));
}

CASE(graph_memory_stays_until_released) {
  OK(gpupolicy_begin_capture(0));
  void *ptr = take(REQUEST(.size = 16 * MiB, .graph = 7));
  OK(gpupolicy_free(0, ptr, NULL));
  OK(gpupolicy_end_capture(0));
  OK(gpupolicy_trim(0));
  CHECK(totals(0).held == 16 * MiB);
  OK(gpupolicy_alloc_at(REQUEST(.size = 8 * MiB, .graph = 7), ptr));
  CHECK(find(ptr).size == 8 * MiB);
  OK(gpupolicy_free(0, ptr, NULL));
  OK(gpupolicy_release_graph(0, 7));
  OK(gpupolicy_trim(0));
  CHECK(totals(0).held == 0);
}

CASE(context_and_peers) {
  CUdevice current;
  fakecuda_set("devices", 2);
  take(REQUEST(.size = 512, .device = 1));
  void *other = take(REQUEST(.size = 512, .device = 0));
  OK(cuCtxGetDevice(&current));
  CHECK(current == 1 && find(other).device == 0);
  CHECK(cuMemsetD8Async((uintptr_t)other, 1, 512, NULL) != CUDA_SUCCESS);
  OK(gpupolicy_allow_peer(0, 1));
  OK(cuMemsetD8Async((uintptr_t)other, 1, 512, NULL));
}

static void *churn(void *number) {
  char tag[32];
  unsigned char mine = (uintptr_t)number;
  CHECK(*gpupolicy_error() == 0);
  for (int i = 0; i < 300; i++) {
    snprintf(tag, sizeof tag, "%d-%d", mine, i);
    size_t size = 512 << i % 9;
    void *ptr = take(REQUEST(.size = size, .tag = tag, .stream = CU_STREAM_PER_THREAD));
    memset(ptr, mine, size);
    FAILS(gpupolicy_swap_module(NULL, 0, NULL), INVALID, "module is NULL");
    CHECK(all_bytes((uintptr_t)ptr, size, mine));
    OK(gpupolicy_free(0, ptr, CU_STREAM_PER_THREAD));
  }
  return NULL;
}

CASE(threads_race_to_be_first) {
  pthread_t threads[8];
  FAILS(gpupolicy_stats_json(NULL), INVALID, "json is NULL");
  for (uintptr_t i = 0; i < 8; i++) OK(pthread_create(&threads[i], NULL, churn, (void *)i));
  for (int i = 0; i < 8; i++) OK(pthread_join(threads[i], NULL));
  CHECK(strcmp(gpupolicy_error(), "json is NULL") == 0);
  CHECK(totals(0).frees == 2400 && totals(0).live == 0);
}

static void *inherited;

static void allocate_afresh(void) { take(REQUEST(.size = 512)); }

static void use_inherited(void) {
  void *ptr;
  FAILS(gpupolicy_alloc(REQUEST(.size = 512), &ptr), FORKED, "spawn");
  FAILS(gpupolicy_open(NULL), FORKED, "forked");
  FAILS(gpupolicy_enter(), FORKED, "forked");
  OK(gpupolicy_leave());
  OK(gpupolicy_record_stream(0, inherited, NULL));
  OK(gpupolicy_free(0, inherited, NULL));
  OK(gpupolicy_trim(0));
  CHECK(totals(0).live == 0);
  gpupolicy_finish();
}

static size_t sockets(void) {
  char pattern[4096];
  glob_t found = {0};
  snprintf(pattern, sizeof pattern, "%s/*", getenv("GPUPOLICY_CONTROL_DIR"));
  glob(pattern, 0, NULL, &found);
  return found.gl_pathc;
}

CASE(fork_before_and_after_first_use) {
  pthread_t busy;
  CHECK(in_child(allocate_afresh) == 0);
  CHECK(sockets() == 0); /* the child removed its own at exit */
  inherited = take(REQUEST(.size = 512));
  OK(pthread_create(&busy, NULL, churn, NULL));
  for (int i = 0; i < 20; i++) CHECK(in_child(use_inherited) == 0);
  OK(pthread_join(busy, NULL));
  CHECK(sockets() == 1);
  gpupolicy_finish();
  CHECK(sockets() == 0);
  OK(gpupolicy_free(0, inherited, NULL));
}

static void free_late(void) {
  memset(inherited, 1, 512);
  if (gpupolicy_free(0, inherited, NULL) != GPUPOLICY_OK) _exit(1);
}

CASE(blocks_outlast_the_exit_handler) {
  atexit(free_late);
  OK(gpupolicy_open(OPTIONS(.control = GPUPOLICY_OFF)));
  inherited = take(REQUEST(.size = 512));
  CHECK(sockets() == 0);
}

static int fatal_signal;

static void die(void) {
  int ends[2];
  signal(SIGINT, SIG_DFL); /* a test in the background inherits it ignored */
  take(REQUEST(.size = 512));
  if (fatal_signal == SIGSEGV) *(volatile int *)inherited = 0;
  if (fatal_signal == SIGPIPE) CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && write(ends[1], "", 1) == 1);
  kill(getpid(), fatal_signal);
  pause();
}

CASE(signals_still_kill) {
  int fatal[] = {SIGINT, SIGTERM, SIGPIPE, SIGSEGV};
  for (int i = 0; i < 4; i++) {
    fatal_signal = fatal[i];
    int status = in_child(die);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == fatal_signal);
  }
}

CASE(commands_inherit_an_ignored_sigpipe) {
  signal(SIGPIPE, SIG_IGN);
  take(REQUEST(.size = 512));
  OK(system("kill -PIPE $$"));
}

static volatile sig_atomic_t interrupted;
static void interrupt(int number) { interrupted = number; }

CASE(the_callers_timers_stay_exact) {
  CHECK(prctl(PR_SET_TIMERSLACK, 12345UL) == 0);
  take(REQUEST(.size = 1));
  CHECK(prctl(PR_GET_TIMERSLACK) == 12345);
}

CASE(signals_reach_the_program) {
  sigset_t term;
  int got;
  signal(SIGINT, interrupt);
  take(REQUEST(.size = 512));
  kill(getpid(), SIGINT);
  CHECK(interrupted == SIGINT);

  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &term, NULL); /* a thread of Go's would now take it, and die */
  kill(getpid(), SIGTERM);
  take(REQUEST(.size = 64 * MiB));
  CHECK(sigwait(&term, &got) == 0 && got == SIGTERM);
}
