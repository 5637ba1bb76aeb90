package simgpu_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
)

func (b *bench) markWork() gpu.WorkMark {
	mark, err := b.dev.(gpu.WorkMarker).MarkWork()
	b.must(err)
	return mark
}

func (b *bench) wantViolation(text string) {
	b.t.Helper()
	if err := b.Err(); err == nil || !strings.Contains(err.Error(), text) {
		b.t.Errorf("violations: %v, want %q", err, text)
	}
}

func TestAMarkIsWaitedForWithPatience(t *testing.T) {
	b := newBench(t)
	b.Work(1, b.at, 512, 3*time.Second)
	b.clock.AfterFunc(time.Second, func() { t.Error("a wait fired a timer") })
	mark := b.markWork()
	for _, c := range []struct {
		patience, end time.Duration
		done          bool
	}{{0, 0, false}, {2 * time.Second, 2 * time.Second, false}, {time.Minute, 3 * time.Second, true}} {
		done, err := mark.Wait(t.Context(), c.patience)
		if b.must(err); done != c.done || b.clock.Elapsed() != c.end {
			t.Errorf("with a patience of %v: done is %v at %v, want %v at %v", c.patience, done, b.clock.Elapsed(), c.done, c.end)
		}
	}
	b.must(b.dev.Unmap(b.at, pageSize))
	b.must(b.Err())
	open := b.InUse().Marks
	if mark.Close(); open != 1 || b.InUse().Marks != 0 {
		t.Errorf("%d marks before Close and %d after", open, b.InUse().Marks)
	}
}

func TestAMarkLeavesOutLaterWork(t *testing.T) {
	b := newBench(t)
	b.Work(1, b.at, 512, 0)
	mark := b.markWork()
	b.Work(1, b.at, 512, 0)
	_, err := mark.Wait(t.Context(), time.Second)
	b.must(err)
	b.must(b.dev.Unmap(b.at, pageSize))
	b.wantViolation("unmapped while work queued on stream 1")
}

func TestAMarkBreaksACapture(t *testing.T) {
	b := newBench(t)
	b.BeginCapture(1)
	if _, err := b.dev.(gpu.WorkMarker).MarkWork(); err == nil {
		t.Error("MarkWork succeeded")
	}
	b.wantViolation("MarkWork broke the capture on stream 1")
}

func TestZeroIsWorkOnTheCopyStream(t *testing.T) {
	b := newBench(t)
	_, err := b.dev.(gpu.Zeroer).Zero(b.at+512, 512)
	b.must(err)
	b.Claim(1, b.at, 512)
	b.must(b.Err())
	b.Claim(1, b.at+512, 512)
	b.wantViolation("without a wait for the work on the copy stream")
}
