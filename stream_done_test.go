package gpupolicy_test

import (
	"errors"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

// The simulated card objects to any use of a destroyed stream, and to memory reused ahead of queued work.
func TestAStreamMayBeDestroyedOnceItIsDone(t *testing.T) {
	const doomed, other, size = 5, 6, 32 * units.MiB
	type step func(*gpupolicy.Pool, gpupolicy.Block) error
	nothing := func(*gpupolicy.Pool, gpupolicy.Block) error { return nil }
	for name, c := range map[string]struct {
		stream        gpupolicy.Stream
		before, after step
	}{
		"kept, with a block freed on it": {
			doomed,
			func(p *gpupolicy.Pool, b gpupolicy.Block) error {
				return errors.Join(p.KeepStream(b.Device, doomed), p.Free(b, doomed))
			},
			nothing,
		},
		"recorded on a block that outlives it": {
			0,
			func(p *gpupolicy.Pool, b gpupolicy.Block) error { return p.RecordStream(b, doomed) },
			func(p *gpupolicy.Pool, b gpupolicy.Block) error { return p.Free(b, 0) },
		},
	} {
		for _, device := range []int{1, gpupolicy.AllDevices} {
			driver := simgpu.New(simgpu.H100(), simgpu.H100())
			card, pool := driver.GPU(1), open(t, gpupolicy.Options{Driver: driver, Clock: driver.Clock()})
			succeeds(t, pool.SetLimit(1, gpupolicy.Limit{Bytes: size})) // so that the next block must reuse this one's pages
			block := request(t, pool, gpupolicy.Request{Size: size, Device: 1, Stream: c.stream})
			card.Work(doomed, block.Ptr, size, time.Second)
			succeeds(t, c.before(pool, block))
			succeeds(t, pool.StreamDone(device, doomed))
			card.DestroyStream(doomed)
			succeeds(t, c.after(pool, block))
			card.Claim(other, request(t, pool, gpupolicy.Request{Size: size, Device: 1, Stream: other}).Ptr, size)
			if err := card.Err(); err != nil {
				t.Errorf("%s, done on device %d: %v", name, device, err)
			}
		}
	}
}

func TestStreamDoneIgnoresWhatItDoesNotKnow(t *testing.T) {
	pool := openTwoCards(t)
	succeeds(t, errors.Join(pool.StreamDone(0, 9), pool.StreamDone(gpupolicy.AllDevices, 9), pool.StreamDone(0, 0)))
	if stats := pool.Stats(); len(stats) > 0 {
		t.Errorf("it created a context: %+v", stats)
	}
	if err := pool.StreamDone(-2, 9); !errors.Is(err, gpupolicy.ErrInvalid) {
		t.Errorf("on a negative device: %v", err)
	}
	succeeds(t, pool.Close())
	if err := pool.StreamDone(0, 9); !errors.Is(err, gpupolicy.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}
