/* A sampling profiler as most are: its handler has no SA_ONSTACK, and needs more stack than a goroutine has. */
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/time.h>

static atomic_int samples;

static void take_sample(int number) {
  volatile char frames[32 << 10];
  for (size_t i = 0; i < sizeof frames; i += 64) frames[i] = number;
  samples++;
}

int start_sampling(void) {
  return sigaction(SIGPROF, &(struct sigaction){.sa_handler = take_sample, .sa_flags = SA_RESTART}, NULL) ||
         setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
}

int stop_sampling(void) {
  setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
  return samples;
}
