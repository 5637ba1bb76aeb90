package gpupolicy_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/gpupolicy/gpupolicy"
	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/engine/sim"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

const smallestPage = gpupolicy.Ptr(2 * units.MiB)

// An accessLog is a machine of three cards that notes which peers each address was last opened to.
type accessLog struct {
	*sim.Driver
	peersAt map[gpupolicy.Ptr][]int
}

func openWithAccessLog(t *testing.T) (*gpupolicy.Pool, *accessLog) {
	t.Helper()
	log := &accessLog{sim.New(sim.Card{}, sim.Card{}, sim.Card{}), map[gpupolicy.Ptr][]int{}}
	return open(t, gpupolicy.Options{Driver: log, Clock: log.Clock()}), log
}

func (l *accessLog) Open(ordinal int) (engine.Device, error) {
	device, err := l.Driver.Open(ordinal)
	return &loggedDevice{Device: device, log: l}, err
}

func (l *accessLog) expect(t *testing.T, block gpupolicy.Block, peers ...int) {
	t.Helper()
	for at := block.Ptr / smallestPage * smallestPage; at < block.Ptr+gpupolicy.Ptr(block.Size); at += smallestPage {
		if got := l.peersAt[at]; !slices.Equal(got, peers) {
			t.Fatalf("%#x of %+v is open to %v, want %v", at, block, got, peers)
		}
	}
}

type loggedDevice struct {
	engine.Device
	log   *accessLog
	peers []int
}

func (d *loggedDevice) AllowPeer(peer int) error {
	err := d.Device.AllowPeer(peer)
	if err == nil {
		d.peers = append(d.peers, peer)
	}
	return err
}

func (d *loggedDevice) SetAccess(base gpupolicy.Ptr, size uint64) error {
	for at := base; at < base+gpupolicy.Ptr(size); at += smallestPage {
		d.log.peersAt[at] = d.peers
	}
	return d.Device.SetAccess(base, size)
}

func TestAPeerReachesPresentAndFutureBlocksOfOneDevice(t *testing.T) {
	pool, log := openWithAccessLog(t)
	small, large, cached := alloc(t, pool, 1000), alloc(t, pool, 40*units.MiB), alloc(t, pool, 64*units.MiB)
	ofThePeer := request(t, pool, gpupolicy.Request{Size: 1000, Device: 1})
	succeeds(t, pool.Free(cached, 0))
	log.expect(t, large)

	succeeds(t, pool.AllowPeer(0, 1))
	for _, block := range []gpupolicy.Block{small, large, alloc(t, pool, cached.Size), alloc(t, pool, 100*units.MiB)} {
		log.expect(t, block, 1)
	}
	log.expect(t, ofThePeer)

	succeeds(t, errors.Join(pool.AllowPeer(0, 2), pool.AllowPeer(0, 1), pool.AllowPeer(0, 0)))
	log.expect(t, large, 1, 2)
}

func TestAPeerMayBeAllowedBeforeThereIsAContext(t *testing.T) {
	pool, log := openWithAccessLog(t)
	succeeds(t, pool.AllowPeer(0, 2))
	if stats := pool.Stats(); len(stats) > 0 {
		t.Errorf("it created a context: %+v", stats)
	}
	log.expect(t, alloc(t, pool, 40*units.MiB), 2)
}

func TestAPeerThatDoesNotExistIsRefusedAndForgotten(t *testing.T) {
	pool, log := openWithAccessLog(t)
	alloc(t, pool, 1000)
	for range 2 {
		if pool.AllowPeer(0, 3) == nil {
			t.Error("a fourth card of three was let in")
		}
	}
	log.expect(t, alloc(t, pool, 40*units.MiB))
}
