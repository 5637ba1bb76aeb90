package cuda

import (
	"errors"

	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

// A reacher is a context whose kernels can use the device's pages. A primary
// context stands for its green contexts too.
type reacher struct {
	context cudriver.Context
	card    *cudriver.Device       // if it is that card's primary context
	noted   *cudriver.NotedContext // if the program may destroy it at any time
}

// use makes no call on a context that the program has given up, whose work has ended.
func (r reacher) use(calls func(cudriver.Context) error) error {
	if r.noted != nil {
		return r.noted.Use(calls)
	}
	return calls(r.context)
}

// eachReacher visits the primary contexts of this card and its peers, and the noted
// contexts on those cards. It goes on after an error.
func (d *device) eachReacher(visit func(reacher) error) error {
	err := visit(reacher{context: d.context, card: d.card})
	for _, peer := range d.peersNow() {
		err = errors.Join(err, visitPeer(peer, visit))
	}
	for _, noted := range cudriver.NotedContexts() {
		r, reaches := reacher{noted: noted}, false
		err = errors.Join(err, noted.Use(func(c cudriver.Context) (err error) {
			r.context = c
			reaches, err = d.reachedFrom(c)
			return err
		}))
		if reaches {
			err = errors.Join(err, visit(r))
		}
	}
	return err
}

func (d *device) peersNow() []*cudriver.Device {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.peers
}

// visitPeer creates no context: a card without one runs nothing.
func visitPeer(peer *cudriver.Device, visit func(reacher) error) error {
	if active, err := peer.HasContext(); !active || err != nil {
		return err
	}
	context, err := peer.Retain()
	if err != nil {
		return err
	}
	return errors.Join(visit(reacher{context: context, card: peer}), peer.Release())
}

// reachedFrom reports whether a context is on this card or on a peer.
func (d *device) reachedFrom(c cudriver.Context) (bool, error) {
	for _, card := range append([]*cudriver.Device{d.card}, d.peersNow()...) {
		if holds, err := card.Holds(c); holds || err != nil {
			return holds, err
		}
	}
	return false, nil
}

func (d *device) Synchronize() error {
	return d.whileOpen(func() error {
		err := d.eachReacher(func(r reacher) error { return r.use(cudriver.Context.Synchronize) })
		return errors.Join(err, d.synchronizeCaller())
	})
}

// synchronizeCaller waits for a context of the program's own that is current on this
// thread, as cuMemFree does. Without the interposer, nobody has noted it.
func (d *device) synchronizeCaller() error {
	current, err := cudriver.CurrentContext()
	if err != nil || current == 0 || current == d.context {
		return err
	}
	// A thread may still name a context that another has destroyed, which has no work.
	if reaches, _ := d.reachedFrom(current); reaches {
		return current.Synchronize()
	}
	return nil
}
