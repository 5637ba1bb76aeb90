//go:build cgo

// Learns of Ctrl-C while a call waits. The signal may go to any of the program's threads,
// and a handler such as Python's only sets a flag. So for the length of the wait a relay
// stands before the program's handler of SIGINT or SIGTERM, and notes the time.

#include <pthread.h>
#include <stdatomic.h>

#include "guest.h"

// A wait that is about to end by itself, such as for an arbiter's answer, is not given up.
#define GRACE (200 * MILLISECOND)
// How long an interrupt holds for further waits: a framework may try again before it looks at its flag.
#define AFTERMATH SECOND

typedef void handler(int, siginfo_t *, void *);

static const int interrupts[] = {SIGINT, SIGTERM};

static _Atomic int64_t last_interrupt;

// A program may save a relay, and put it back or call it much later. So each stays with one handler for good.
#define EACH_RELAY(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define RELAYS 16

static handler *_Atomic relayed[RELAYS];

// A handler of one parameter ignores the others.
#define DEFINE_RELAY(n)                                                \
  static void relay_##n(int number, siginfo_t *info, void *context) { \
    last_interrupt = monotonic_now();                                  \
    relayed[n](number, info, context);                                 \
  }
#define NAME_RELAY(n) relay_##n,
EACH_RELAY(DEFINE_RELAY)
static handler *const relays[RELAYS] = {EACH_RELAY(NAME_RELAY)};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // guards watches, and the choice of relays
static int watches;

static handler *without_relay(handler *installed) {
  for (int n = 0; n < RELAYS; n++) {
    if (installed == relays[n]) return relayed[n];
  }
  return installed;
}

static handler *with_relay(handler *installed) {
  if ((void *)installed == (void *)SIG_DFL || (void *)installed == (void *)SIG_IGN) return installed;
  handler *programs = without_relay(installed);
  for (int n = 0; n < RELAYS; n++) {
    if (!relayed[n]) relayed[n] = programs;
    if (relayed[n] == programs) return relays[n];
  }
  return installed;
}

static void change_handlers(handler *(*change)(handler *)) {
  for (size_t i = 0; i < sizeof interrupts / sizeof *interrupts; i++) {
    struct sigaction seen, wanted, replaced;
    if (__real_sigaction(interrupts[i], NULL, &seen) != 0) continue;
    wanted = seen;
    if ((wanted.sa_sigaction = change(seen.sa_sigaction)) == seen.sa_sigaction) continue;
    if (__real_sigaction(interrupts[i], &wanted, &replaced) != 0) continue;
    // The program has just installed another, which stands.
    if (replaced.sa_sigaction != seen.sa_sigaction || replaced.sa_flags != seen.sa_flags) {
      __real_sigaction(interrupts[i], &replaced, NULL);
    }
  }
}

static void count_watches(int more) {
  pthread_mutex_lock(&lock);
  watches += more;
  change_handlers(watches > 0 ? with_relay : without_relay);
  pthread_mutex_unlock(&lock);
}

void core_begin_watch(void) { count_watches(1); }
void core_end_watch(void) { count_watches(-1); }

int64_t core_last_interrupt(void) {
  count_watches(0);  // for a handler that the program has installed meanwhile
  return last_interrupt;
}

void core_ignore_interrupts(bool ignore) { this_caller.ignores_interrupts = ignore; }

bool core_call_is_interrupted(void) {
  caller *self = &this_caller;
  if (!self->inside || self->ignores_interrupts) return false;  // our own threads are never inside
  if (!self->watching) {
    self->watching = true;
    self->waits_since = monotonic_now();
    core_begin_watch();
  }
  int64_t interrupt = core_last_interrupt();
  if (interrupt == 0 || interrupt < self->waits_since - AFTERMATH) return false;
  if (interrupt != self->gave_up_for && monotonic_now() - self->waits_since < GRACE) return false;
  self->gave_up_for = interrupt;
  return true;
}
