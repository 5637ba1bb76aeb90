package gpupolicy_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy"
	"github.com/gpupolicy/gpupolicy/engine/sim"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
)

// recordJob runs a random job, with every kind of step. No request is a close
// call, since a replay may place blocks a little differently.
func recordJob(t *testing.T, path string, seed uint64) (gpupolicy.Stats, time.Duration) {
	t.Helper()
	ctx, random := t.Context(), rand.New(rand.NewPCG(seed, 0))
	driver := sim.New(sim.Card{Total: 64 * units.GiB, Context: 100 * units.MiB})
	pool := open(t, gpupolicy.Options{Driver: driver, Clock: driver.Clock(), Record: path})
	var blocks []gpupolicy.Block
	var slept time.Duration
	alloc := func(r gpupolicy.Request) (gpupolicy.Block, error) {
		r.Size, r.Tag = 1+random.Uint64N(1<<(16+random.UintN(13))), []string{"", "a b", "#\"\n\\\xff", "重み"}[random.IntN(4)]
		if random.IntN(50) == 0 {
			r.Size += 65 * units.GiB
		}
		block, err := pool.Alloc(ctx, r)
		if errors.Is(err, gpupolicy.ErrOutOfMemory) {
			err = nil
		}
		return block, err
	}
	for step := range 1500 {
		var err error
		var block gpupolicy.Block
		stream := gpupolicy.Stream(random.IntN(3) * 0x100)
		switch choice := random.IntN(100); {
		case choice < 50 || len(blocks) == 0:
			if block, err = alloc(gpupolicy.Request{Stream: stream, Client: "job"}); block.Ptr != 0 {
				blocks = append(blocks, block)
			}
		case choice < 85:
			i := random.IntN(len(blocks))
			err = errors.Join(pool.RecordStream(blocks[i], 0x100), pool.Free(blocks[i], stream))
			blocks = append(blocks[:i], blocks[i+1:]...)
		case choice < 90:
			if block, err = alloc(gpupolicy.Request{Stream: stream, Evictable: true}); block.Ptr != 0 {
				err = errors.Join(pool.Pin(ctx, block), pool.Unpin(block, stream), pool.Free(block, stream))
			}
		case choice < 92:
			began := pool.BeginCapture(0)
			block, err = alloc(gpupolicy.Request{Stream: 0x100, Graph: 7})
			err = errors.Join(began, err, pool.EndCapture(0), pool.Free(block, 0x100), pool.ReleaseGraph(0, 7))
		case choice < 94:
			err = pool.Engine().Charge(ctx, 0, 2*units.MiB)
			pool.Engine().Discharge(0, 2*units.MiB)
		case choice < 95:
			err = errors.Join(pool.Trim(ctx, 0), pool.SetLimit(0, gpupolicy.Limit{Share: float64(random.IntN(3)) / 2}))
		default:
			driver.Clock().Advance(time.Second)
			slept += time.Second
		}
		switch step {
		case 20:
			err = errors.Join(err, driver.SetOutside(0, 200*units.MiB), pool.Pause(ctx), pool.Resume(ctx))
		case 700:
			err = errors.Join(err, pool.Swap(ctx, "fraction", map[string]string{"fraction": "40%"}))
		}
		if err != nil {
			t.Fatalf("seed %d, step %d: %v", seed, step, err)
		}
	}
	stats := pool.Stats()[0]
	if err := pool.Close(); err != nil {
		t.Fatal(err)
	}
	return stats, slept
}

func replayed(t *testing.T, recording []byte) (*trace.Trace, *replay.Result) {
	t.Helper()
	steps, err := trace.Read("recording", bytes.NewReader(recording), trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer steps.Close()
	var library replay.Library
	defer library.Close()
	policy, err := library.Load(replay.Starting(steps))
	if err != nil {
		t.Fatal(err)
	}
	result, err := replay.Run(t.Context(), steps, replay.Options{Policy: policy, Swap: library.Swaps(steps)})
	if err != nil {
		t.Fatal(err)
	}
	return steps, result
}

func TestRecordingReplaysAsItRan(t *testing.T) {
	for seed, name := range []string{"job.scenario", "job.scenario.gz"} {
		path := filepath.Join(t.TempDir(), name)
		ran, slept := recordJob(t, path, uint64(seed))
		recording, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		steps, result := replayed(t, recording)
		want := []uint64{ran.Allocations, ran.Refusals, ran.PeakLive, ran.PeakHost, ran.Held}
		got := []uint64{result.Allocations, result.Retried, result.PeakLive, result.PeakHost, result.FinalHeld}
		if !slices.Equal(got, want) || slices.Contains(want, 0) || steps.Warnings != nil {
			t.Errorf("%s: allocations, refusals, peak live, peak host and held are %v, want %v %q", name, got, want, steps.Warnings)
		}
		if (steps.Duration - slept).Abs() > time.Second {
			t.Errorf("%s lasts %v, the job %v", name, steps.Duration, slept)
		}
		cut, partial := replayed(t, recording[:len(recording)/2])
		if len(cut.Warnings) != 1 || partial.Allocations == 0 || partial.Allocations >= result.Allocations {
			t.Errorf("half of %s: %d of %d allocations, with the warnings %q", name, partial.Allocations, result.Allocations, cut.Warnings)
		}
	}
}

// A trace may have only so many streams at a time, and a server may make one for each request.
func TestARecordingSaysWhenStreamsEnd(t *testing.T) {
	const streams = 400
	for _, told := range []bool{true, false} {
		path, driver := filepath.Join(t.TempDir(), "job.scenario"), sim.New(sim.Card{Total: units.GiB})
		pool := open(t, gpupolicy.Options{Driver: driver, Clock: driver.Clock(), Record: path})
		for n := range gpupolicy.Stream(streams) {
			stream := 0x100 + n
			succeeds(t, pool.Free(request(t, pool, gpupolicy.Request{Size: units.MiB, Stream: stream}), stream))
			if told {
				succeeds(t, pool.StreamDone(0, stream))
			}
		}
		succeeds(t, pool.Close())
		recording, err := os.ReadFile(path)
		succeeds(t, err)
		// A pool that is not told finds out in batches.
		if ended := bytes.Count(recording, []byte("\ndone stream=")); ended > streams || ended < streams*9/10 || told && ended != streams {
			t.Errorf("told %t: %d of %d streams end", told, ended, streams)
		}
		if _, result := replayed(t, recording); result.Allocations != streams {
			t.Errorf("told %t: the replay has %d allocations", told, result.Allocations)
		}
	}
}
