//go:build cgo

// Go installs no signal handler. But the Wasm compiler may dereference nil on a strange
// module, and only a handler of SIGSEGV makes that an error. So Go's is kept here, and
// lent to the compiling thread for as long as it compiles.

#include <pthread.h>

#include "guest.h"

static struct sigaction gos, programs;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // guards catchers
static int catchers;
static __thread bool is_catching __attribute__((tls_model("initial-exec")));

// Go asks about no other signal but glibc's own two, which it expects glibc to refuse.
int __wrap_sigaction(int number, const struct sigaction *action, struct sigaction *before) {
  if (number != SIGSEGV) return __real_sigaction(number, action, before);
  if (before) *before = gos;
  if (action) gos = *action;
  return 0;
}

// At a fault of the program's it steps aside. The instruction then faults again, as if it had never been here.
static void on_fault(int number, siginfo_t *info, void *context) {
  bool sent = info->si_code <= 0;
  if (is_catching && !sent) {
    gos.sa_sigaction(number, info, context);
    return;
  }
  __real_sigaction(SIGSEGV, &programs, NULL);
  if (sent) kill(getpid(), SIGSEGV);
}

static void mask_faults(int how) {
  sigset_t faults;
  sigemptyset(&faults);
  sigaddset(&faults, SIGSEGV);
  pthread_sigmask(how, &faults, NULL);
}

void core_begin_catching(void) {
  struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART}, found;
  sigfillset(&ours.sa_mask);
  pthread_mutex_lock(&lock);
  catchers++;
  if (__real_sigaction(SIGSEGV, NULL, &found) == 0 && found.sa_sigaction != on_fault) {
    programs = found;
    __real_sigaction(SIGSEGV, &ours, NULL);
  }
  pthread_mutex_unlock(&lock);
  is_catching = true;
  mask_faults(SIG_UNBLOCK);
}

void core_end_catching(void) {
  struct sigaction found;
  mask_faults(SIG_BLOCK);
  is_catching = false;
  pthread_mutex_lock(&lock);
  if (--catchers == 0 && __real_sigaction(SIGSEGV, NULL, &found) == 0 && found.sa_sigaction == on_fault) {
    __real_sigaction(SIGSEGV, &programs, NULL);
  }
  pthread_mutex_unlock(&lock);
}
