package hostabi_test

import (
	"errors"
	"testing"

	"github.com/gpupolicy/gpupolicy/hostabi"
	. "github.com/gpupolicy/gpupolicy/internal/testing/wasmtest"
)

// FuzzLoad holds that any file is refused, or answers, or faults: nothing else happens to the process.
func FuzzLoad(f *testing.F) {
	f.Add(counter)
	f.Add(Policy(
		Hook("describe", Reply(1, 40, 0, 0, 1, 0, 1, 40, 1, 48, 0, 48, 0, 0, 1)),
		Hook("reserve", Reply(1, 56, 0, 0, 0, 0, 0, 0, 0, 0, 0, 56, 1, 48, 0, 48)),
		Hook("evict", Reply(1, 24, 0, 24, 1, 4, 0, 7)),
		Hook("oom_retry", Reply(2, 16, 0, 0, 8)),
	).Bytes())
	f.Add(Policy(Hook("arbitrate", allotment(24, 2))).Bytes())
	for _, name := range []string{"fd_write", "poll_oneoff"} {
		call := Seq(Const(1), Get(0), Const(1), Get(1), Call(0))
		f.Add(Policy(Hook("tick", call), Hook("grow", Const(0), Const(64), Const(2), Const(8), Call(0))).Importing(wasi, name, TypeWASI4).Bytes())
	}
	f.Fuzz(func(t *testing.T, module []byte) {
		policy, err := tryLoad(t, module, hostabi.Options{})
		if err != nil {
			if !errors.Is(err, hostabi.ErrInvalid) {
				t.Fatalf("the refusal is not ErrInvalid: %v", err)
			}
			return
		}
		_, err = policy.Check()
		if fault := new(hostabi.Fault); err != nil && !errors.As(err, &fault) {
			t.Fatalf("the error is not a *Fault: %v", err)
		}
	})
}
