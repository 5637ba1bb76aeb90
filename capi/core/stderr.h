/* The library's messages, which must not harm a program whose standard error is gone. */
#ifndef GPUPOLICY_CORE_STDERR_H
#define GPUPOLICY_CORE_STDERR_H

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Async-signal-safe, and no point of cancellation. A failure is silent: there is nobody else to tell. */
static inline void write_to_stderr(const char *text, size_t length) {
  int saved_errno = errno;
  /* A standard stream outlasts exec. One that does not is some file that has got the number of a closed one. */
  if (fcntl(STDERR_FILENO, F_GETFD) == 0) {
    sigset_t fatal, before, pending;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &before);
    sigpending(&pending);
    if (syscall(SYS_write, STDERR_FILENO, text, length) < 0 && (errno == EPIPE || errno == EFBIG)) {
      int raised = errno == EPIPE ? SIGPIPE : SIGXFSZ;
      sigdelset(&fatal, raised == SIGPIPE ? SIGXFSZ : SIGPIPE);
      if (!sigismember(&pending, raised)) syscall(SYS_rt_sigtimedwait, &fatal, NULL, &(struct timespec){0}, NSIG / 8);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
  }
  errno = saved_errno;
}

#endif
