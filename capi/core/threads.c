//go:build cgo

// The library's own threads. One of them, the warden, makes all that Go asks for, so that
// they take no signal and inherit nothing from whichever thread asked. It keeps a few
// spare, since Go aborts when it is refused one, and it ends a process that has no others left.

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "_cgo_export.h"
#include "guest.h"
#include "stderr.h"

// Go's start, its monitor, and those that it then needs for a timer and for the bell.
#define FIRST_THREADS 6
#define SPARE_THREADS 4

// glibc's own choice where the stack has no limit. The warden may run the program's exit handlers.
#define STACK_BYTES ((size_t)2 << 20)
#define WARDEN_STACK_BYTES ((size_t)8 << 20)

// Go's monitor thread looks every 20 us for a caller that has gone back to C, takes its
// processor away and falls asleep, so that the next call pays a system call to wake it.
// With this much slack it looks too seldom for that to show.
#define TIMER_SLACK_NS 2000000UL

#define LOOK_FOR_END_EVERY (250 * MILLISECOND)

// From Linux 5.9, whose headers a builder may lack.
#define CLOSE_RANGE_CALL 436
#define CLOSE_RANGE_UNSHARING 2

typedef void *thread_body(void *);

int __real_pthread_create(pthread_t *, const pthread_attr_t *, thread_body *, void *) __attribute__((weak));

typedef struct errand {
  thread_body *body;
  void *argument;
  struct errand *next;
} errand;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // guards what follows
static pthread_cond_t errand_came = PTHREAD_COND_INITIALIZER, warden_needed;
static errand *errands;
static int errand_count, spares;
static bool has_warden, has_first_apart, started;
static sigset_t programs_mask;

// The threads of ours that run, in the low half, and how often that has changed.
static _Atomic uint64_t census;
#define CENSUS_CHANGE (UINT64_C(1) << 32)

static __thread bool is_apart __attribute__((tls_model("initial-exec")));

static void *live(void *body) {
  census += CENSUS_CHANGE + 1;
  prctl(PR_SET_NAME, "gpupolicy");
  prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
  ((void (*)(void))body)();
  census += CENSUS_CHANGE - 1;
  return NULL;
}

// The new thread shares the caller's descriptors. The result is an error number.
static int spawn(void (*body)(void), size_t stack_bytes) {
  pthread_attr_t attributes;
  pthread_t thread;
  sigset_t all, before;
  sigfillset(&all);
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = EINVAL;
  // The program's thread-local variables come out of the stack, and may not fit.
  for (size_t bytes = stack_bytes; error == EINVAL && bytes <= 64 * stack_bytes; bytes *= 4) {
    pthread_attr_setstacksize(&attributes, bytes);
    error = __real_pthread_create(&thread, &attributes, live, (void *)body);
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
  return error;
}

static void be_spare(void) {
  pthread_mutex_lock(&lock);
  while (!started || !errands) pthread_cond_wait(&errand_came, &lock);
  errand taken = *errands;
  free(errands);
  errands = taken.next;
  errand_count--;
  spares--;
  pthread_mutex_unlock(&lock);
  taken.body(taken.argument);
}

// It needs the lock, and lets go of it meanwhile.
static int add_spare(void) {
  spares++;
  pthread_mutex_unlock(&lock);
  int error = spawn(be_spare, STACK_BYTES);
  pthread_mutex_lock(&lock);
  if (error) spares--;
  return error;
}

// Go makes no use of the thread's id. Its first call comes as the library loads, and waits for core_start.
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, thread_body *body, void *argument) {
  (void)thread, (void)attributes;
  errand *added = malloc(sizeof *added);
  if (!added) return EAGAIN;
  pthread_mutex_lock(&lock);
  *added = (errand){body, argument, errands};
  errands = added;
  errand_count++;
  pthread_cond_signal(&errand_came);
  if (has_warden) pthread_cond_signal(&warden_needed);
  pthread_mutex_unlock(&lock);
  return 0;
}

// A main thread that has ended is still listed, but has no memory and so no program file.
static bool program_has_ended(void) {
  char unused;
  struct stat tasks;
  uint64_t ours = census;
  const unsigned own_links = 2, main_thread = 1;
  return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == own_links + main_thread + (uint32_t)ours &&
         census == ours && readlink("/proc/self/exe", &unused, 1) < 0 && errno == ENOENT;
}

// What glibc does as the last thread ends. A signal that found no thread to take it came after the end.
static void end_process(void) {
  sigset_t unblocked;
  sigemptyset(&unblocked);
  for (int number = 1; number < NSIG; number++) {
    if (!sigismember(&programs_mask, number)) sigaddset(&unblocked, number);
  }
  while (sigtimedwait(&unblocked, NULL, &(struct timespec){0}) > 0) {
  }
  pthread_sigmask(SIG_SETMASK, &programs_mask, NULL);
  exit(0);
}

static void mention_no_threads(void) {
  static bool said;
  static const char text[] = "gpupolicy: the process is at its limit of threads or of memory, and the pool waits for one more thread\n";
  if (!said) write_to_stderr(text, sizeof text - 1);
  said = true;
}

static void be_warden(void) {
  for (int64_t next_look = 0;;) {
    if (monotonic_now() >= next_look) {
      if (program_has_ended()) end_process();
      next_look = monotonic_now() + LOOK_FOR_END_EVERY;
    }
    pthread_mutex_lock(&lock);
    while (started && spares < errand_count + SPARE_THREADS && add_spare() == 0) {
    }
    bool starved = started && spares < errand_count;
    pthread_cond_timedwait(&warden_needed, &lock, &(struct timespec){next_look / SECOND, next_look % SECOND});
    starved &= spares < errand_count && monotonic_now() >= next_look;
    pthread_mutex_unlock(&lock);
    if (starved) mention_no_threads();
  }
}

// Gives this thread, and those that it starts, a table of descriptors with none of the program's in it.
// Containers often forbid unshare, and old kernels lack close_range. With neither, the table stays shared.
static void leave_programs_descriptors(void) {
  if (syscall(CLOSE_RANGE_CALL, 0, ~0U, CLOSE_RANGE_UNSHARING) != 0) {
    if (unshare(CLONE_FILES) != 0) return;
    // The size of a table is that of its highest descriptor, rounded up.
    int size = 1024;
    char line[256];
    FILE *status = fopen("/proc/thread-self/status", "re");
    while (status && fgets(line, sizeof line, status) && sscanf(line, "FDSize: %d", &size) != 1) {
    }
    if (status) fclose(status);
    for (int fd = 0; fd < size; fd++) close(fd);
  }
  // Go takes these three numbers for the standard streams.
  for (int fd = 0; fd <= STDERR_FILENO; fd++) {
    if (open("/dev/null", O_RDWR | O_CLOEXEC) < 0) break;
  }
}

static void be_apart(void) {
  is_apart = true;
  coreWorkApart();
}

static void be_first_apart(void) {
  leave_programs_descriptors();
  be_apart();
}

bool core_is_apart(void) { return is_apart; }

bool core_add_thread_apart(void) { return spawn(be_apart, STACK_BYTES) == 0; }

static int start_threads(void) {
  int error = 0;
  if (!has_warden) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&warden_needed, &monotonic);
    pthread_sigmask(SIG_SETMASK, NULL, &programs_mask);
    has_warden = !(error = spawn(be_warden, WARDEN_STACK_BYTES));
  }
  while (!error && spares < FIRST_THREADS + SPARE_THREADS) error = add_spare();
  if (!error && !has_first_apart) has_first_apart = !(error = spawn(be_first_apart, STACK_BYTES));
  return error;
}

// After a failure Go has not started, and a later call tries again.
int core_start(char **error) {
  static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
  const char *lacks = NULL;
  pthread_mutex_lock(&starting);
  pthread_mutex_lock(&lock);
  if (started) {
  } else if (!__real_pthread_create) {
    lacks = CORE_FILE " was built by a plain `go build`: build it with `make libs`";
  } else if (start_threads() != 0) {
    lacks = "the pool cannot start its threads: raise the limit on threads (ulimit -u, or the cgroup's pids.max) or on memory";
  } else if (!reserve_memory()) {
    lacks = "the pool cannot start within the process's limits: it needs 2 GiB of address space (ulimit -v) and 512 MiB of data (ulimit -d)";
  } else {
    started = true;
    pthread_cond_broadcast(&errand_came);
  }
  pthread_mutex_unlock(&lock);
  pthread_mutex_unlock(&starting);
  if (lacks) *error = strdup(lacks);
  return lacks ? GPUPOLICY_ERROR_LIBRARY : GPUPOLICY_OK;
}
