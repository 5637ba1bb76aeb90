//go:build cgo

package launch

/*
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>

static sigset_t ignored, blocked;
static bool closed[3];

// It runs before Go's runtime installs its handlers, unblocks signals, and opens /dev/null for a missing stream.
__attribute__((constructor)) static void note_inherited(void) {
	struct sigaction action;
	for (int number = 1; number < NSIG; number++)
		if (sigaction(number, 0, &action) == 0 && action.sa_handler == SIG_IGN) sigaddset(&ignored, number);
	pthread_sigmask(SIG_SETMASK, 0, &blocked);
	for (int fd = 0; fd < 3; fd++) closed[fd] = fcntl(fd, F_GETFD) < 0;
}

static void restore_inherited(void) {
	for (int number = 1; number < NSIG; number++)
		if (sigismember(&ignored, number)) signal(number, SIG_IGN);
	pthread_sigmask(SIG_SETMASK, &blocked, 0);
	for (int fd = 0; fd < 3; fd++)
		if (closed[fd]) fcntl(fd, F_SETFD, FD_CLOEXEC);
}
*/
import "C"

import "runtime"

// restoreInherited lets the command inherit what this process did, such as the
// ignored SIGPIPE of a service or a blocked SIGTERM. This goroutine must then exec.
func restoreInherited() {
	runtime.LockOSThread() // the mask is the thread's
	C.restore_inherited()
}
