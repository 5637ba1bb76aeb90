/* Ordinary things that programs do to their own process. WAY says how a case gets its memory:
 * "plain" is the driver alone, "run" the driver under `gpupolicy run`, and "api" gpupolicy.h.
 * The card has 1 GiB. A case whose name begins with "pool_" has no plain counterpart. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

#include "client.h"

#define KiB ((size_t)1 << 10)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define AWAIT(condition) \
  while (!(condition)) usleep(1000)

static bool way_is(const char *name) { return strcmp(getenv("WAY"), name) == 0; }

static bool by_api;

static void enter_context(void) {
  CUcontext context;
  by_api = way_is("api");
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
}

static int take(CUdeviceptr *ptr, size_t size, CUstream stream) {
  gpupolicy_request request = {.struct_size = sizeof request, .size = size, .stream = stream};
  return by_api ? (int)gpupolicy_alloc(&request, (void **)ptr) : (int)cuMemAllocAsync(ptr, size, stream);
}

static int give(CUdeviceptr ptr, CUstream stream) {
  return by_api ? (int)gpupolicy_free(0, (void *)ptr, stream) : (int)cuMemFreeAsync(ptr, stream);
}

static void pair(size_t size) {
  CUdeviceptr ptr;
  OK(take(&ptr, size, NULL));
  OK(give(ptr, NULL));
}

void first_use(void) {
  enter_context();
  pair(MiB);
}

static void be_refused(void) { CHECK(take(&(CUdeviceptr){0}, 4096 * MiB, NULL) != 0); }

static pthread_t start(void *(*work)(void *)) {
  pthread_t thread;
  OK(pthread_create(&thread, NULL, work, NULL));
  return thread;
}

static void handle(int number, void (*handler)(int), int flags) {
  OK(sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}

static void set_limit(int resource, rlim_t most) {
  struct rlimit limit;
  OK(getrlimit(resource, &limit));
  limit.rlim_cur = most < limit.rlim_max ? most : limit.rlim_max;
  OK(setrlimit(resource, &limit));
}

/* The fake driver's memory is a file, which no real driver's is. */
static bool is_fake_memory(int fd) {
  char link[64], target[64] = "";
  snprintf(link, sizeof link, "/proc/thread-self/fd/%d", fd);
  return readlink(link, target, sizeof target - 1) > 0 && strstr(target, "memfd:fake-gpu");
}

static void operate(const char *verb) {
  char command[128];
  snprintf(command, sizeof command, "gpupolicy %s %d >/dev/null", verb, getpid());
  if (!way_is("plain")) OK(system(command));
}

static void expect_whole_recording(void) {
  if (!way_is("plain")) OK(system("test \"$(tail -n 1 job.scenario)\" = end && rm job.scenario"));
}

static void record(void) { OK(setenv("GPUPOLICY_RECORD", "job.scenario", true)); }

/* Signals */

typedef struct {
  struct sigaction actions[NSIG];
  sigset_t mask;
  stack_t signal_stack;
  struct rlimit files;
  bool open[64];
} belongings;

static void list_belongings(belongings *b) {
  memset(b, 0, sizeof *b);
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action = {0};
    sigaction(number, NULL, &action);
    b->actions[number].sa_handler = action.sa_handler;
    b->actions[number].sa_flags = action.sa_flags & (SA_ONSTACK | SA_RESTART | SA_SIGINFO);
  }
  pthread_sigmask(SIG_SETMASK, NULL, &b->mask);
  OK(sigaltstack(NULL, &b->signal_stack));
  OK(getrlimit(RLIMIT_NOFILE, &b->files));
  for (size_t fd = 0; fd < COUNT(b->open); fd++) b->open[fd] = fcntl(fd, F_GETFD) >= 0 && !is_fake_memory(fd);
}

static atomic_int handled;

static void count_signal(int number) { handled += number > 0; }

CASE(the_process_keeps_its_belongings) {
  static belongings before, after;
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGCHLD);
  sigaddset(&blocked, SIGPROF);
  pthread_sigmask(SIG_BLOCK, &blocked, NULL);
  handle(SIGUSR1, count_signal, 0);
  handle(SIGSEGV, count_signal, 0);
  set_limit(RLIMIT_NOFILE, 100);
  close(STDIN_FILENO);
  record();
  list_belongings(&before);
  first_use();
  list_belongings(&after);
  CHECK(memcmp(&before, &after, sizeof before) == 0);
}

static __thread volatile bool is_programs;
static atomic_bool done;

static void take_sample(int number) {
  volatile char buffer[256 * KiB];
  void *frames[64];
  for (size_t i = 0; i < sizeof buffer; i += 64) buffer[i] = number;
  if (!is_programs || backtrace(frames, COUNT(frames)) < 1) abort();
  handled++;
}

/* The refusals and the trims keep the policy running, which has a stack of its own. */
static void *allocate_under_samples(void *unused) {
  is_programs = true;
  enter_context();
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, NULL);
  for (size_t i = 0; handled < 1500; i++) {
    pair((1 + i % 7) * MiB);
    if (i % 16 == 0 && !way_is("plain")) OK(gpupolicy_trim(0));
  }
  return unused;
}

CASE(a_late_profiler_has_room_for_its_handler) {
  timer_t timer;
  sigset_t samples;
  is_programs = true;
  first_use();
  backtrace(&(void *){NULL}, 1); /* loads the unwinder */
  sigemptyset(&samples);
  sigaddset(&samples, SIGPROF);
  pthread_sigmask(SIG_BLOCK, &samples, NULL);
  handle(SIGPROF, take_sample, SA_RESTART);
  OK(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGPROF}, &timer));
  OK(timer_settime(timer, 0, &(struct itimerspec){{0, 200000}, {0, 200000}}, NULL));
  OK(pthread_join(start(allocate_under_samples), NULL));
}

CASE(blocked_signals_wait_for_the_program) {
  sigset_t all;
  first_use();
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, NULL);
  for (int number = 1; number <= SIGRTMAX; number++) {
    if (number == SIGKILL || number == SIGSTOP || (number > SIGSYS && number < SIGRTMIN)) continue;
    handle(number, count_signal, 0);
    OK(kill(getpid(), number));
    usleep(1000);
    CHECK(sigtimedwait(&all, NULL, &(struct timespec){0}) == number && handled == 0);
  }
}

static sigjmp_buf after_fault;

static void recover(int number) { siglongjmp(after_fault, number); }

static void *fault_until_done(void *unused) {
  volatile char *forbidden = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (; !done; usleep(200)) {
    if (!sigsetjmp(after_fault, true)) *forbidden = 1, abort();
  }
  return unused;
}

/* As a JVM does, and at the very time that a policy is compiled. */
CASE(the_programs_faults_are_its_own) {
  handle(SIGSEGV, recover, 0);
  pthread_t faulting = start(fault_until_done);
  first_use();
  done = true;
  OK(pthread_join(faulting, NULL));
}

CASE(every_thread_follows_a_setuid) {
  first_use();
  OK(setuid(getuid()));
  pair(64 * MiB);
}

/* Waits */

static void fill_the_card(void) {
  OK(setenv("GPUPOLICY_SET", "wait=1m", true));
  enter_context();
  OK(take(&(CUdeviceptr){0}, 768 * MiB, NULL));
}

static atomic_int outcome = -1;

static void *wait_for_memory(void *unused) {
  enter_context();
  outcome = take(&(CUdeviceptr){0}, 512 * MiB, NULL);
  return unused;
}

static void (*handler_of(int number))(int) {
  struct sigaction action;
  OK(sigaction(number, NULL, &action));
  return action.sa_handler;
}

/* The main thread takes the signal, as it does while PyTorch's backward pass allocates on another. */
static void expect_interrupt(int number) {
  handle(number, count_signal, SA_RESTART);
  fill_the_card();
  pthread_t waiter = start(wait_for_memory);
  AWAIT(handler_of(number) != count_signal);
  raise(number);
  OK(pthread_join(waiter, NULL));
  CHECK(outcome == (by_api ? GPUPOLICY_ERROR_INTERRUPTED : CUDA_ERROR_OUT_OF_MEMORY));
  CHECK(handled == 1 && handler_of(number) == count_signal);
}

CASE(pool_ctrl_c_ends_a_wait) { expect_interrupt(SIGINT); }

CASE(pool_a_handled_termination_ends_a_wait) { expect_interrupt(SIGTERM); }

static void ignore(int number) { (void)number; }

CASE(pool_a_handler_that_is_saved_during_a_wait_stays_good) {
  handle(SIGINT, count_signal, 0);
  fill_the_card();
  pthread_t waiter = start(wait_for_memory);
  AWAIT(handler_of(SIGINT) != count_signal);
  void (*saved)(int) = signal(SIGINT, ignore);
  AWAIT(handler_of(SIGINT) != ignore);
  raise(SIGINT);
  OK(pthread_join(waiter, NULL));
  CHECK(handled == 0 && signal(SIGINT, saved) == ignore);
  raise(SIGINT);
  CHECK(handled == 1);
}

CASE(pool_other_signals_leave_a_wait_alone) {
  const int periodic[] = {SIGPROF, SIGALRM, SIGCHLD, SIGWINCH, SIGURG, SIGUSR1};
  CUdeviceptr large;
  handle(SIGINT, ignore, 0);
  OK(setenv("GPUPOLICY_SET", "wait=1m", true));
  enter_context();
  OK(take(&large, 768 * MiB, NULL));
  pthread_t waiter = start(wait_for_memory);
  AWAIT(handler_of(SIGINT) != ignore);
  for (size_t i = 0; i < 100; i++, usleep(5000)) {
    handle(periodic[i % COUNT(periodic)], count_signal, 0);
    OK(pthread_kill(waiter, periodic[i % COUNT(periodic)]));
  }
  AWAIT(handled > 0);
  OK(give(large, NULL));
  OK(pthread_join(waiter, NULL));
  CHECK(outcome == 0);
}

static void *fill_at_the_gate(void *block) {
  enter_context();
  if (by_api) OK(gpupolicy_enter());
  outcome = cuMemsetD8Async((CUdeviceptr)block, 7, MiB, NULL);
  if (by_api) OK(gpupolicy_leave());
  return NULL;
}

CASE(pool_ctrl_c_on_another_thread_lets_held_work_through) {
  CUdeviceptr block;
  handle(SIGINT, ignore, SA_RESTART);
  enter_context();
  if (by_api) OK(gpupolicy_open(&(gpupolicy_options){.struct_size = sizeof(gpupolicy_options), .flags = GPUPOLICY_GATED}));
  OK(take(&block, MiB, NULL));
  operate("pause");
  pthread_t waiter;
  OK(pthread_create(&waiter, NULL, fill_at_the_gate, (void *)block));
  AWAIT(handler_of(SIGINT) != ignore);
  handle(SIGPROF, count_signal, 0);
  for (int i = 0; i < 30; i++, usleep(5000)) OK(pthread_kill(waiter, SIGPROF));
  CHECK(outcome == -1);
  raise(SIGINT);
  OK(pthread_join(waiter, NULL));
  OK(cuCtxSynchronize());
  CHECK(outcome == 0 && all_bytes(block, MiB, 7));
  AWAIT(handler_of(SIGINT) == ignore);
}

/* Endings */

static void leave_a_file(void) { fputs("unflushed", fopen("left", "w")); }

static void *work_after_main(void *unused) {
  first_use();
  usleep(600 * 1000); /* the process must not end before this thread */
  OK(atexit(leave_a_file));
  return unused;
}

static void hand_over_and_end(void) {
  record();
  start(work_after_main);
  pthread_exit(NULL);
}

CASE(the_last_thread_ends_the_process) {
  struct stat left;
  CHECK(in_child(hand_over_and_end) == 0);
  CHECK(stat("left", &left) == 0 && left.st_size == strlen("unflushed"));
  expect_whole_recording();
}

static void *terminate_later(void *unused) {
  usleep(100 * 1000);
  kill(getpid(), SIGTERM);
  pause();
  return unused;
}

static void end_and_be_terminated(void) {
  first_use();
  start(terminate_later);
  pthread_exit(NULL);
}

CASE(a_termination_after_mains_end_kills) {
  int status = in_child(end_and_be_terminated);
  CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
}

static void (*ending)(int);

static void end_now(int number) { ending(number); }

static void be_ended_while_busy(void) {
  record();
  first_use();
  handle(SIGVTALRM, end_now, 0);
  OK(setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 2000}, NULL));
  alarm(5); /* half of what a finish that waits for the pool's lock would take */
  for (;;) pair(MiB);
}

/* The signal finds the pool's lock held only some of the time, or the driver's. */
CASE(a_handler_can_end_the_process) {
  void (*const endings[])(int) = {_exit, _Exit, quick_exit};
  for (size_t i = 0; i < 2 * COUNT(endings); i++) {
    ending = endings[i % COUNT(endings)];
    int status = in_child(be_ended_while_busy);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == SIGVTALRM);
  }
}

static CUdeviceptr kept;

static void use_at_exit(void) {
  if (give(kept, NULL) != 0 || take(&kept, MiB, NULL) == 0) _exit(1);
}

static void *signal_once_it_waits(void *thread) {
  AWAIT(handler_of(SIGINT) != ignore);
  OK(pthread_kill((pthread_t)thread, SIGUSR1));
  return NULL;
}

static void be_ended_while_waiting(void) {
  handle(SIGINT, ignore, 0);
  handle(SIGUSR1, exit, 0);
  fill_the_card();
  OK(take(&kept, MiB, NULL));
  OK(atexit(use_at_exit));
  OK(pthread_create(&(pthread_t){0}, NULL, signal_once_it_waits, (void *)pthread_self()));
  wait_for_memory(NULL);
}

CASE(pool_a_handler_inside_it_can_free_and_exit_but_not_allocate) {
  int status = in_child(be_ended_while_waiting);
  CHECK(WIFEXITED(status) && WEXITSTATUS(status) == SIGUSR1);
}

static void use_and_end(void) {
  record();
  first_use();
  ending(0);
}

CASE(quick_endings_finish_the_recording) {
  void (*const endings[])(int) = {quick_exit, _exit, _Exit};
  for (size_t i = 0; i < (way_is("api") ? 1 : COUNT(endings)); i++) {
    ending = endings[i];
    CHECK(in_child(use_and_end) == 0);
    expect_whole_recording();
  }
}

static void use_at_thread_end(void *unused) {
  (void)unused;
  enter_context();
  pair(32 * MiB);
  handled++;
}

static void *use_and_set_destructor(void *unused) {
  pthread_key_t key;
  first_use();
  OK(pthread_key_create(&key, use_at_thread_end));
  OK(pthread_setspecific(key, &key));
  return unused;
}

CASE(a_threads_destructor_can_allocate) {
  OK(pthread_join(start(use_and_set_destructor), NULL));
  CHECK(handled == 1);
}

static void *be_cancelled(void *unused) {
  first_use();
  for (size_t i = 0;; i++) {
    pair((1 + i % 7) * 16 * MiB);
    if (!way_is("plain")) OK(gpupolicy_trim(0));
    handled++;
    pthread_testcancel();
  }
  return unused;
}

CASE(a_busy_thread_can_be_cancelled) {
  for (int i = 0; i < 20; i++) {
    void *result;
    handled = 0;
    pthread_t thread = start(be_cancelled);
    AWAIT(handled > 0);
    OK(pthread_cancel(thread));
    CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
  }
  first_use();
}

/* Descriptors */

static void be_a_daemon(void) {
  enum { REUSED = 32 };
  struct stat file;
  record();
  first_use();
  int lowest = 3;
  for (; lowest < 1024 && !is_fake_memory(lowest); lowest++) close(lowest);
  closefrom(lowest + 1);
  int victim = open("victim", O_RDWR | O_CREAT, 0600);
  for (int i = 0; i < REUSED; i++) CHECK(dup(victim) >= 0);
  for (int step = 1; step <= 12; step++, usleep(100 * 1000)) pair(step * MiB); /* past a tick of the policy's */
  operate("trim");
  if (!way_is("plain")) gpupolicy_finish();
  for (int fd = 3; fd <= 3 + REUSED; fd++) CHECK(fcntl(fd, F_GETFD) >= 0);
  CHECK(fstat(victim, &file) == 0 && file.st_size == 0);
}

CASE(a_daemon_closes_and_reuses_every_descriptor) {
  CHECK(in_child(be_a_daemon) == 0);
  expect_whole_recording();
}

/* As a container's filter does, or an old kernel. */
static void forbid(int call) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(steps), steps}));
}

CASE(pool_keeps_no_copy_of_a_descriptor_without_close_range) {
  int ends[2];
  forbid(SYS_close_range);
  OK(pipe2(ends, O_NONBLOCK));
  first_use();
  OK(close(ends[1]));
  CHECK(read(ends[0], &(char){0}, 1) == 0);
  operate("trim");
}

CASE(pool_works_with_no_table_of_its_own) {
  forbid(SYS_close_range);
  forbid(SYS_unshare);
  first_use();
  operate("trim");
}

CASE(pool_needs_no_descriptor_of_the_programs) {
  first_use();
  set_limit(RLIMIT_NOFILE, 32);
  while (dup(STDERR_FILENO) >= 0) {
  }
  OK(gpupolicy_swap(getenv("SPILL_MODULE"), NULL));
  pair(64 * MiB);
}

static void log_and_be_refused(void) {
  OK(setenv("GPUPOLICY_LOG", "debug", true));
  record();
  first_use();
  be_refused();
}

CASE(a_broken_standard_error_kills_nobody) {
  int ends[2];
  OK(pipe(ends));
  CHECK(dup2(ends[1], STDERR_FILENO) >= 0 && close(ends[0]) == 0);
  signal(SIGPIPE, SIG_DFL);
  log_and_be_refused();
}

CASE(a_file_in_standard_errors_place_gets_no_message) {
  struct stat file;
  close(STDERR_FILENO);
  CHECK(open("data", O_WRONLY | O_CREAT | O_CLOEXEC, 0600) == STDERR_FILENO);
  log_and_be_refused();
  CHECK(stat("data", &file) == 0 && file.st_size == 0);
}

/* Stacks */

static void use_every_way(void) {
  first_use();
  pair(64 * MiB);
  be_refused();
  handled++;
}

static void *use_on_thread(void *unused) {
  use_every_way();
  return unused;
}

CASE(the_smallest_thread_can_come_first) {
  pthread_attr_t small;
  pthread_t thread;
  OK(pthread_attr_init(&small));
  OK(pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN));
  OK(pthread_create(&thread, &small, use_on_thread, NULL));
  OK(pthread_join(thread, NULL));
  CHECK(handled == 1);
}

CASE(a_small_coroutine_can_come_first) {
  static ucontext_t home, away;
  const size_t guard = 64 * KiB, size = 16 * KiB;
  char *stack = mmap(NULL, guard + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  OK(mprotect(stack, guard, PROT_NONE));
  OK(getcontext(&away));
  away.uc_stack = (stack_t){.ss_sp = stack + guard, .ss_size = size};
  away.uc_link = &home;
  makecontext(&away, use_every_way, 0);
  OK(swapcontext(&home, &away));
  use_every_way();
  CHECK(handled == 2);
}

CASE(a_constructor_can_come_first) {
  char path[4096];
  snprintf(path, sizeof path, "%s/libearly.so", getenv("LIBRARIES"));
  CHECK(dlopen(path, RTLD_NOW));
  pair(64 * MiB);
}

/* Limits */

/* Replaces libc's, so that the fake's memory may pass a limit on files. */
int ftruncate(int fd, off_t size) {
  struct rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  if (is_fake_memory(fd)) set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
  int result = syscall(SYS_ftruncate, fd, size);
  setrlimit(RLIMIT_FSIZE, &before);
  return result;
}

CASE(a_limit_on_files_stops_only_the_recording_and_the_cache) {
  char cache[4096];
  struct stat recording;
  CHECK(getcwd(cache, sizeof cache));
  OK(setenv("XDG_CACHE_HOME", cache, true));
  record();
  set_limit(RLIMIT_FSIZE, 64 * KiB);
  first_use();
  for (int i = 0; i < 20000; i++) pair(MiB);
  if (way_is("plain")) return;
  gpupolicy_finish();
  CHECK(stat("job.scenario", &recording) == 0 && recording.st_size <= (off_t)(64 * KiB) && stats_have("lazyinit"));
}

static atomic_bool no_more_threads;

/* Replaces libc's, since root is exempt from the limit on threads. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*work)(void *), void *argument) {
  static __typeof__(&pthread_create) _Atomic create;
  if (!create) create = dlsym(RTLD_NEXT, "pthread_create");
  return no_more_threads ? EAGAIN : create(thread, attributes, work, argument);
}

static void expect_no_start(const char *limit) {
  enter_context();
  CHECK(take(&(CUdeviceptr){0}, MiB, NULL) != 0);
  FAILS(gpupolicy_open(NULL), LIBRARY, limit);
}

CASE(pool_refuses_to_start_without_threads) {
  no_more_threads = true;
  expect_no_start("ulimit -u");
  no_more_threads = false;
  first_use();
}

CASE(pool_goes_on_without_new_threads) {
  first_use();
  no_more_threads = true;
  OK(gpupolicy_swap("spill", NULL));
  pair(64 * MiB);
  operate("trim");
}

CASE(pool_refuses_to_start_without_memory) {
  set_limit(RLIMIT_AS, 1024 * MiB);
  expect_no_start("ulimit -v");
  set_limit(RLIMIT_AS, RLIM_INFINITY);
  set_limit(RLIMIT_DATA, 128 * MiB);
  expect_no_start("ulimit -d");
  set_limit(RLIMIT_DATA, RLIM_INFINITY);
  first_use();
}

CASE(pool_goes_on_once_the_program_has_all_the_memory) {
  static CUdeviceptr blocks[100000];
  first_use();
  set_limit(RLIMIT_DATA, 1024 * MiB);
  while (mmap(NULL, MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) {
  }
  for (size_t i = 0; i < COUNT(blocks); i++) OK(take(&blocks[i], 512, NULL)); /* Go's heap must grow for these */
  while (malloc(64)) {
  }
  CHECK(stats_have("lazyinit")); /* and C's for this */
}

/* Recordings */

static void serve_each_request_on_a_new_stream(void) {
  record();
  enter_context();
  for (int request = 0; request < 70000; request++) {
    CUstream stream;
    CUdeviceptr ptr;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(take(&ptr, 64 * KiB, stream));
    OK(give(ptr, stream));
    OK(cuStreamDestroy_v2(stream)); /* through the API, the pool does not hear of it */
  }
}

CASE(pool_short_lived_streams_can_be_replayed) {
  CHECK(in_child(serve_each_request_on_a_new_stream) == 0);
  OK(system("ulimit -d 2097152 && gpupolicy replay job.scenario >/dev/null"));
}
