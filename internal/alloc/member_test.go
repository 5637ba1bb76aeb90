package alloc_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

// A ward is a member whose arbiter the test plays. It starts with one block, and a grant of just that.
type ward struct {
	*process
	block  alloc.Block
	number uint64
}

const wardBytes = 512 * MiB

func withWard(t *testing.T, test func(*testing.T, *ward)) {
	synctest.Test(t, func(t *testing.T) {
		w := &ward{process: newProcess(t, simgpu.New(simgpu.Card{Total: 4 * GiB}), packing())}
		defer w.end()
		w.block = w.alloc(wardBytes)
		w.kernel(background, 0, w.block, 0, 1)
		w.SetArbitrated(true)
		w.order(alloc.Terms{Bytes: wardBytes})
		test(t, w)
	})
}

func (w *ward) alloc(size uint64) alloc.Block {
	b, err := w.Alloc(background, alloc.Request{Size: size, Tag: "weights"})
	w.check(err)
	return b
}

// demand is the latest, once every goroutine has gone as far as it can.
func (w *ward) demand() alloc.Demand {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.demands[0]
}

// order answers the latest demand in full.
func (w *ward) order(terms alloc.Terms) {
	w.number++
	terms.Number, terms.Answers, terms.Goal, terms.Host, terms.HostGoal = w.number, w.demand().Asked, terms.Bytes, 4*GiB, 4*GiB
	w.Obey(0, alloc.Order{Terms: terms})
	synctest.Wait()
}

// sendToSleep leaves it idle behind a shut gate, with bytes on the card.
func (w *ward) sendToSleep(bytes uint64) {
	w.order(alloc.Terms{Bytes: bytes, Wait: true})
	time.Sleep(5 * time.Second)
	w.order(alloc.Terms{Bytes: bytes})
	equal(w.t, "the state", w.Stats()[0].State, "offloaded")
}

func (w *ward) work() task {
	return start(func() error {
		w.kernel(background, 0, w.block, 1, 1)
		return nil
	})
}

func TestWorkThatArrivesWhileAMemberShadowsIsToldAtOnce(t *testing.T) {
	withWard(t, func(t *testing.T, w *ward) {
		w.sendToSleep(wardBytes / 2)
		w.order(alloc.Terms{Bytes: wardBytes / 2, Shadow: wardBytes})
		work := w.work()
		time.Sleep(20 * time.Millisecond)
		waiting := w.demand().Waiting
		w.SetArbitrated(false)
		w.check(work.result())
		equal(t, "that work waits", waiting, true)
	})
}

func TestAMemberReportsDuringALongRestore(t *testing.T) {
	withWard(t, func(t *testing.T, w *ward) {
		w.sendToSleep(0)
		w.copyTime = 200 * time.Millisecond
		work := w.work()
		w.order(alloc.Terms{Bytes: wardBytes})
		first := w.demand()
		time.Sleep(2 * time.Second)
		second := w.demand()
		w.check(work.result())
		equal(t, "that it has reported in mid-move", second.Moving && second != first, true)
	})
}

func TestARequestAsksAgainIfAnotherThreadTookItsGrant(t *testing.T) {
	withWard(t, func(t *testing.T, w *ward) {
		request := start(func() error {
			_, err := w.Alloc(background, alloc.Request{Size: wardBytes})
			return err
		})
		// The card lags behind the grant, so that the other thread is sure to come first.
		synctest.Wait()
		card := w.machine.GPU(0)
		w.check(card.SetOutside(card.Free()))
		w.order(alloc.Terms{Bytes: 2 * wardBytes})
		w.check(card.SetOutside(0))
		w.alloc(wardBytes)
		time.Sleep(100 * time.Millisecond)
		w.order(alloc.Terms{Bytes: 3 * wardBytes})
		w.check(request.result())
	})
}

func TestACaptureWaitsUntilAMembersDataIsBack(t *testing.T) {
	withWard(t, func(t *testing.T, w *ward) {
		w.sendToSleep(0)
		capture := start(func() error { return w.BeginCapture(0) })
		w.order(alloc.Terms{Wait: true})
		time.Sleep(5 * time.Second)
		w.order(alloc.Terms{Bytes: wardBytes})
		w.check(capture.result())
		equal(t, "what is on the host", w.Stats()[0].Host, 0)
		w.check(w.EndCapture(0))
	})
}

func TestACaptureThatBeginsAsTheGateShutsGoesFirst(t *testing.T) {
	withWard(t, func(t *testing.T, w *ward) {
		w.gate.Enter(background)
		w.order(alloc.Terms{Wait: true})
		capture := start(func() error {
			w.check(w.BeginCapture(0))
			w.kernel(background, 0, w.block, 1, 1)
			return w.EndCapture(0)
		})
		synctest.Wait()
		w.check(w.gate.Leave())
		time.Sleep(time.Second)
		after := w.demand()
		w.SetArbitrated(false)
		w.check(capture.result())
		equal(t, "why it cannot give way", after.Stuck, "")
		equal(t, "what it holds", after.Held, 0)
	})
}

func TestAMemberThatHasGrownAsksForHostMemoryBeforeItIsStuck(t *testing.T) {
	withWard(t, func(t *testing.T, w *ward) {
		withoutHost := func() {
			w.Obey(0, alloc.Order{Terms: alloc.Terms{Number: 2, Answers: w.demand().Asked, Wait: true}})
		}
		withoutHost()
		equal(t, "that it is stuck under an order that may be old", w.demand().Stuck != "", false)
		withoutHost()
		equal(t, "that it is stuck after the answer", w.demand().Stuck != "", true)
	})
}

func TestAMemberDoesNotWaitForGoodForHostMemory(t *testing.T) {
	withWard(t, func(t *testing.T, w *ward) {
		for range 10 {
			w.Obey(0, alloc.Order{Terms: alloc.Terms{Number: 2, Answers: w.demand().Asked, Wait: true, HostGoal: GiB}})
			if time.Sleep(time.Second); w.demand().Stuck != "" {
				return
			}
		}
		t.Error("it never says that it cannot give way")
	})
}

// Only a member that says it waits finds out that its arbiter is stopped.
func TestAPausedMemberSaysThatWorkWaits(t *testing.T) {
	withWard(t, func(t *testing.T, w *ward) {
		w.sendToSleep(0)
		w.check(w.Pause(background))
		work := w.work()
		waiting := w.demand().Waiting
		w.SetArbitrated(false)
		w.check(work.result())
		equal(t, "that work waits", waiting, true)
	})
}

func TestWhatAMemberHasPausedCountsAsFree(t *testing.T) {
	withWard(t, func(t *testing.T, w *ward) {
		w.order(alloc.Terms{Bytes: wardBytes, Reach: 4 * GiB})
		for _, step := range []struct {
			act  func() error
			want uint64
		}{
			{func() error { return w.PauseTag(background, "weights", false) }, 4 * GiB},
			{func() error { return w.ResumeTag(background, "weights") }, 4*GiB - wardBytes},
			{func() error { return w.Pause(background) }, 4 * GiB},
		} {
			w.check(step.act())
			free, _, err := w.Reach(0)
			w.check(err)
			equal(t, "what it could allocate", free, step.want)
		}
	})
}

func TestAnAnchorIsToldAsTheWholePagesThatItKeeps(t *testing.T) {
	withWard(t, func(t *testing.T, w *ward) {
		w.order(alloc.Terms{Bytes: 2 * wardBytes})
		first, second := w.alloc(MiB/2), w.alloc(MiB/2)
		for _, b := range []alloc.Block{first, second} {
			w.check(w.Anchor(background, b))
		}
		equal(t, "two blocks on one page", w.demand().Anchored, 2*MiB)
		for _, b := range []alloc.Block{first, second} {
			w.check(w.Free(b, 0))
		}
		time.Sleep(2 * time.Second)
		equal(t, "once they are freed", w.demand().Anchored, 0)
	})
}
