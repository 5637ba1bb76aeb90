// A Go program with a second Go runtime inside it. It must keep its preemption, its panics and its signals.
package main

/*
#cgo LDFLAGS: -lcuda
#include <stdint.h>
#include <stddef.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemAllocAsync(uint64_t *, size_t, void *), cuMemFreeAsync(uint64_t, void *);

static int pair(size_t size) {
	void *context;
	uint64_t ptr;
	return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
		cuMemAllocAsync(&ptr, size, NULL) || cuMemFreeAsync(ptr, NULL);
}
*/
import "C"

import (
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
)

func pair(size int) {
	if C.pair(C.size_t(size)) != 0 {
		panic("an allocation failed")
	}
}

func dereference(p *int) (value int, cause any) {
	defer func() { cause = recover() }()
	return *p, nil
}

func main() {
	runtime.GOMAXPROCS(2)
	pair(1 << 20)

	// Only SIGURG can stop this loop for a collection.
	var spinning atomic.Bool
	go func() {
		for spinning.Store(true); spinning.Load(); {
		}
	}()
	for !spinning.Load() {
		runtime.Gosched()
	}
	for size := range 8 {
		runtime.GC()
		pair((size + 1) << 22)
	}
	spinning.Store(false)

	if _, cause := dereference(nil); cause == nil {
		panic("nil was dereferenced")
	}
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	_ = syscall.Kill(os.Getpid(), syscall.SIGCHLD)
	<-children
	println("all is well")
}
