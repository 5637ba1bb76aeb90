//go:build cgo

// Word to Go from where it cannot be entered, such as a signal handler. A goroutine waits for it.

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "guest.h"

// A stuck disk or driver must not keep the process from ending.
#define FINISH_TIME (10 * SECOND)
// A thread that ends the process from inside the pool may hold its lock, or one of Go's, for good.
#define HURRIED_FILES_TIME (500 * MILLISECOND)
#define HURRIED_REST_TIME (20 * MILLISECOND)
// One that ends it abruptly may be a handler that has stopped a call of the driver's, and hold the driver's lock.
#define ABRUPT_REST_TIME (500 * MILLISECOND)

extern core_table gpupolicy_core;

static sem_t bell;
static atomic_uint unheard;

static atomic_bool pool_is_open, files_are_closed;
static _Atomic uint64_t finishes_asked, finishes_done;
static const char *_Atomic summary_text;
static _Atomic uint64_t summary_devices;

__attribute__((constructor)) static void set_up(void) { sem_init(&bell, 0, 0); }

void core_ring(unsigned news) {
  if (atomic_fetch_or(&unheard, news) == 0) sem_post(&bell);
}

unsigned core_await_bell(void) {
  while (sem_wait(&bell) != 0) {
  }
  return atomic_exchange(&unheard, 0);
}

// The files come first, and need no lock of the pool's or the driver's.
static bool await_finish(uint64_t asked, bool abrupt) {
  bool hurried = this_caller.inside, cuts_the_rest = hurried || abrupt;
  int64_t deadline = monotonic_now() + (hurried ? HURRIED_FILES_TIME : FINISH_TIME);
  while (finishes_done < asked) {
    if (cuts_the_rest && files_are_closed) {
      cuts_the_rest = false;
      deadline = monotonic_now() + (hurried ? HURRIED_REST_TIME : ABRUPT_REST_TIME);
    }
    if (monotonic_now() > deadline) return false;
    syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = MILLISECOND / 5}, NULL); // libc's could be cancelled
  }
  return true;
}

core_summary core_finish(bool abrupt) {
  if (!pool_is_open || getpid() != gpupolicy_core.owner) return (core_summary){0};
  int saved_errno = errno;
  uint64_t asked = ++finishes_asked;
  core_ring(BELL_FINISH);
  if (!await_finish(asked, abrupt)) pool_is_open = false;  // so that no later call waits as long again
  errno = saved_errno;
  return (core_summary){summary_text, summary_devices};
}

void core_expect_finish(void) { pool_is_open = true; }

uint64_t core_finishes_asked(void) { return finishes_asked; }

void core_confirm_files(void) { files_are_closed = true; }

void core_confirm_finish(uint64_t asked, char *text, uint64_t devices) {
  summary_text = text;  // never freed: another thread may be printing the last one
  summary_devices = devices;
  finishes_done = asked;
}
