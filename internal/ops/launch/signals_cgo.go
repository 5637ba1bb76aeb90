//go:build cgo

package launch

/*
#include <signal.h>
#include <stdint.h>

static uint32_t ignored;

// It runs before Go's runtime puts its own handlers in place.
__attribute__((constructor)) static void note_ignored(void) {
	struct sigaction action;
	for (int number = 1; number < 32; number++)
		if (sigaction(number, 0, &action) == 0 && action.sa_handler == SIG_IGN) ignored |= 1u << number;
}

static void ignore_again(void) {
	for (int number = 1; number < 32; number++)
		if (ignored >> number & 1) signal(number, SIG_IGN);
}
*/
import "C"

// restoreIgnoredSignals lets the command inherit what this process did, such as
// the ignored SIGPIPE of a service or the ignored SIGQUIT of a background job.
func restoreIgnoredSignals() { C.ignore_again() }
