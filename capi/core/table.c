//go:build cgo

// The one symbol that the core exports, and the hand-over to Go at exit.

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "_cgo_export.h"

// A stuck disk or driver must not keep the process from ending.
#define FINISH_SECONDS 10

// The program may end from a signal handler, where Go cannot be entered. So a
// goroutine waits for the end, and semaphores carry the word both ways.
static sem_t finish_asked, finish_done;
static atomic_bool pool_is_open;
static const char *_Atomic summary_text;
static _Atomic uint64_t summary_devices;

static core_summary finish(void);

core_table gpupolicy_core = {
    .version = CORE_VERSION,
    .finish = finish,
    .open = coreOpen,
    .swap = coreSwap,
    .set_limit = coreSetLimit,
    .alloc = coreAlloc,
    .alloc_at = coreAllocAt,
    .free = coreFree,
    .act = coreAct,
    .pause_tag = corePauseTag,
    .resume_tag = coreResumeTag,
    .enter = coreEnter,
    .leave = coreLeave,
    .find = coreFind,
    .list = coreList,
    .totals = coreTotals,
    .stats = coreStats,
    .has_pool = coreHasPool,
    .owns = coreOwns,
    .adjust_memory_info = coreAdjustMemoryInfo,
    .note = coreNote,
    .begin_stream_capture = coreBeginStreamCapture,
    .end_stream_capture = coreEndStreamCapture,
    .make_room = coreMakeRoom,
    .end_search = coreEndSearch,
};

__attribute__((constructor)) static void set_up(void) {
  gpupolicy_core.owner = getpid();
  sem_init(&finish_asked, 0, 0);
  sem_init(&finish_done, 0, 0);
}

static core_summary finish(void) {
  if (!pool_is_open || getpid() != gpupolicy_core.owner) return (core_summary){0};
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += FINISH_SECONDS;
  sem_post(&finish_asked);
  while (sem_timedwait(&finish_done, &deadline) != 0) {
    if (errno == EINTR) continue;
    pool_is_open = false;  // so that no later call waits as long again
    break;
  }
  return (core_summary){summary_text, summary_devices};
}

void core_expect_finish(void) { pool_is_open = true; }

void core_await_finish(void) {
  while (sem_wait(&finish_asked) != 0) {
  }
}

void core_confirm_finish(char *text, uint64_t devices) {
  summary_text = text;  // never freed: another thread may be printing the last one
  summary_devices = devices;
  sem_post(&finish_done);
}
