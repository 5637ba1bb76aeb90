//go:build gorgonia

package gorgonia_test

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"slices"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/gpupolicy/gpupolicy"
	"github.com/gpupolicy/gpupolicy/engine/gorgonia"
)

// addOne is `if (i < count) values[i] += 1` over 32-bit values.
const addOne = `
.version 6.0
.target sm_50
.address_size 64
.visible .entry add_one(.param .u64 values, .param .u64 count)
{
	.reg .pred %past;
	.reg .u32 %block, %width, %thread;
	.reg .u64 %at, %count, %i;
	mov.u32 %block, %ctaid.x;
	mov.u32 %width, %ntid.x;
	mov.u32 %thread, %tid.x;
	mad.lo.u32 %thread, %block, %width, %thread;
	cvt.u64.u32 %i, %thread;
	ld.param.u64 %count, [count];
	setp.ge.u64 %past, %i, %count;
	@%past ret;
	ld.param.u64 %at, [values];
	mad.lo.u64 %at, %i, 4, %at;
	red.global.add.u32 [%at], 1;
	ret;
}`

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// A kernel works on pool memory before and after the policy is swapped.
func Example() {
	ctx := context.Background()

	// gorgonia.org/cu works in the current context, which belongs to the OS thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	device := cu.Device(0)
	primary, err := device.RetainPrimaryCtx()
	check(err)
	check(cu.SetCurrentContext(primary))
	stream, err := cu.MakeStream(cu.NonBlocking)
	check(err)
	module, err := cu.LoadData(addOne)
	check(err)
	kernel, err := module.Function("add_one")
	check(err)

	pool, err := gpupolicy.Open(gpupolicy.Options{Policy: "lazyinit"})
	check(err)
	allocator := gorgonia.New(pool, device)

	count := int64(1 << 20)
	values, err := allocator.Alloc(ctx, 4*count, stream)
	check(err)
	launch := func() {
		const threads = 256
		parameters := []unsafe.Pointer{unsafe.Pointer(&values), unsafe.Pointer(&count)}
		check(kernel.Launch(int(count/threads), 1, 1, threads, 1, 1, 0, stream, parameters))
		stats := pool.Stats()[0]
		fmt.Printf("%s holds %d MiB for %d MiB live\n", stats.Policy, stats.Held>>20, stats.Clients["gorgonia"].Live>>20)
	}

	check(cu.MemsetD32Async(values, 40, count, stream))
	launch()
	check(pool.Swap(ctx, "fraction", map[string]string{"size": "1GiB"}))
	launch()

	result := make([]uint32, count)
	check(stream.Synchronize())
	check(cu.MemcpyDtoH(unsafe.Pointer(&result[0]), values, 4*count))
	fmt.Println("the values are", slices.Compact(result))

	check(allocator.Free(values, stream))
	check(pool.Close())
	check(stream.Destroy())
	check(module.Unload())
	check(device.ReleasePrimaryCtx())

	// Output:
	// lazyinit holds 4 MiB for 4 MiB live
	// fraction holds 1024 MiB for 4 MiB live
	// the values are [42]
}
