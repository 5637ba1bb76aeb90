/* The end of a process: its recordings, its socket and `--summary`. */
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../core/stderr.h"
#include "preload.h"

/* The pid of the command that `gpupolicy run --summary` started, or 0 with no such flag. */
static pid_t summarized;

__attribute__((constructor)) static void read_environment(void) {
  const char *pid = getenv("GPUPOLICY_SUMMARY");
  if (pid) summarized = atoi(pid);
}

static void describe_idle_context(CUdevice device, const char *maker) {
  const char *advice = strcmp(maker, "jax") != 0 ? "" : ". Set JAX_PLATFORMS=cpu to keep JAX off the card";
  say("pid %d: gpu %d: the pool held nothing, but %s made a CUDA context, which takes memory of its own%s", getpid(),
      device, *maker ? maker : "the program", advice);
}

static void summarize(core_summary pools) {
  static atomic_flag said = ATOMIC_FLAG_INIT;
  bool any = pools.devices;
  for (CUdevice device = 0; device < MAX_DEVICES; device++) any |= context_maker(device) != NULL;
  /* Of the processes that left the cards alone, only the command itself says so. */
  if ((!any && getpid() != summarized) || atomic_flag_test_and_set(&said)) return;
  if (!any) say("pid %d: the pool held nothing", getpid());
  if (pools.text) write_to_stderr(pools.text, strlen(pools.text));
  for (CUdevice device = 0; device < MAX_DEVICES; device++) {
    const char *maker = context_maker(device);
    if (maker && !(pools.devices >> device & 1)) describe_idle_context(device, maker);
  }
}

static void finish(const core_table *core, bool abrupt) {
  if (core && core->owner != getpid()) return; /* a child of vfork */
  core_summary pools = core ? core->finish(abrupt) : (core_summary){0};
  if (summarized) summarize(pools);
}

__attribute__((destructor)) static void at_exit(void) {
  if (summarized) finish(core_join(), false);
}

/* Python's forked workers end here, past the exit handlers. */
EXPORT void _exit(int status) {
  finish(core_if_loaded(), true);
  for (;;) syscall(SYS_exit_group, status);
}

EXPORT void _Exit(int status) { _exit(status); }
