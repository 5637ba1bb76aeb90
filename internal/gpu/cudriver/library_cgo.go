//go:build cgo && linux

package cudriver

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef uintptr_t word;

// Every driver call used here takes integers and pointers only, and Linux's
// 64-bit calling conventions let a callee ignore those beyond its own.
typedef int (*entry)(word, word, word, word, word, word, word, word, word, word, word);
typedef struct { word at[11]; } arguments;
typedef struct { word push, pop, exchange_mode; } guards;

enum { capture_mode_relaxed = 2 };

// The context and the capture mode belong to the OS thread, which a goroutine
// keeps only for one C call, so that one call sets and restores both.
static int in_context(guards g, word context, word function, arguments a) {
	int mode = capture_mode_relaxed;
	if (context) {
		int status = ((int (*)(word))g.push)(context);
		if (status) return status;
		status = ((int (*)(int *))g.exchange_mode)(&mode);
		if (status) {
			((int (*)(word *))g.pop)(&context);
			return status;
		}
	}
	int status = ((entry)function)(a.at[0], a.at[1], a.at[2], a.at[3], a.at[4], a.at[5],
		a.at[6], a.at[7], a.at[8], a.at[9], a.at[10]);
	if (context) {
		((int (*)(int *))g.exchange_mode)(&mode);
		((int (*)(word *))g.pop)(&context);
	}
	return status;
}

// The caller may be a C program's thread, and a pthread_cancel cannot unwind it through Go.
static int invoke(guards g, word context, word function, arguments a) {
	int cancellation;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	int status = in_context(g, context, function, a);
	pthread_setcancelstate(cancellation, NULL);
	return status;
}

// dlerror belongs to the OS thread too.
static void *open_library(const char *name, char *why, size_t room) {
	void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
	if (!library) snprintf(why, room, "%s", dlerror());
	return library;
}

static const char *describe(word function, int status) {
	const char *text = NULL;
	return function && ((int (*)(int, const char **))function)(status, &text) == 0 ? text : NULL;
}
*/
import "C"

import (
	"fmt"
	"unsafe"
)

// openLibrary loads the driver for good, and returns a way to look up its symbols.
func openLibrary() (lookup func(name string) uintptr, err error) {
	name := C.CString(libraryName)
	defer C.free(unsafe.Pointer(name))
	var why [512]C.char
	library := C.open_library(name, &why[0], C.size_t(len(why)))
	if library == nil {
		return nil, fmt.Errorf("%w: %s", ErrNoDriver, C.GoString(&why[0]))
	}
	return func(name string) uintptr {
		symbol := C.CString(name)
		defer C.free(unsafe.Pointer(symbol))
		return uintptr(C.dlsym(library, symbol))
	}, nil
}

func invoke(context Context, address uintptr, args []uintptr) status {
	var list C.arguments
	for i, arg := range args {
		list.at[i] = C.word(arg)
	}
	guards := C.guards{
		push:          C.word(cuCtxPushCurrent.address),
		pop:           C.word(cuCtxPopCurrent.address),
		exchange_mode: C.word(cuThreadExchangeStreamCaptureMode.address),
	}
	return status(C.invoke(guards, C.word(context), C.word(address), list))
}

func describe(with *function, s status) string {
	return C.GoString(C.describe(C.word(with.address), C.int(s)))
}
