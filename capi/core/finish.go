//go:build cgo

package main

// #include <stdint.h>
// void core_expect_finish(void);
// void core_await_finish(void);
// void core_confirm_finish(char *text, uint64_t devices);
import "C"

import (
	"fmt"
	"os"
	"strings"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/embedding"
)

// finishOnRequest serves table.c's finish. The memory stays mapped, since
// destructors go on using and freeing it.
func finishOnRequest(pool *embedding.Pool) {
	C.core_expect_finish()
	go func() {
		for first := true; ; first = false {
			C.core_await_finish()
			if first {
				pool.StopTicks() // the driver may be torn down next
				if err := pool.Detach(); err != nil {
					pool.Settings().Logger().Error("the pool did not end cleanly", "error", err)
				}
			}
			var text strings.Builder
			var devices uint64
			for _, stats := range pool.Summaries(0) {
				fmt.Fprintf(&text, "gpupolicy: pid %d: %s\n", os.Getpid(), summarize(stats.Stats))
				devices |= 1 << stats.Device
			}
			C.core_confirm_finish(C.CString(text.String()), C.uint64_t(devices))
		}
	}()
}

func summarize(s engine.Stats) string {
	line := fmt.Sprintf("gpu %d under %q: peak live %s, peak held %s", s.Device, s.Policy, units.Size(s.PeakLive), units.Size(s.PeakHeld))
	if s.PeakHost > 0 {
		line += ", peak on the host " + units.Size(s.PeakHost)
	}
	if s.Charged > 0 {
		line += ", mapped by the program " + units.Size(s.Charged)
	}
	if s.Limit > 0 {
		line += ", limit " + units.Size(s.Limit)
	}
	line += fmt.Sprintf("; %d served, %d refused", s.Allocations, s.Refusals)
	if s.PolicyFaults > 0 {
		line += fmt.Sprintf(", %d policy faults", s.PolicyFaults)
	}
	return line
}
