package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

const rangeAlignment = 16 * units.MiB

func (d *device) FreeMemory() (free uint64, err error) {
	err = d.timed(func() (err error) {
		free, err = d.context.FreeMemory()
		return err
	})
	return free, err
}

func (d *device) ReserveAddresses(size uint64) (engine.Ptr, error) {
	var base uint64
	err := d.timed(func() (err error) {
		base, err = d.context.ReserveAddresses(size, rangeAlignment)
		return markNoMemory(err)
	})
	return engine.Ptr(base), err
}

func (d *device) FreeAddresses(base engine.Ptr, size uint64) error {
	return d.timed(func() error { return d.context.FreeAddresses(uint64(base), size) })
}

func (d *device) CreatePage(size uint64, where engine.Location) (engine.Page, error) {
	var page uint64
	err := d.timed(func() (err error) {
		if where == engine.OnHost {
			page, err = d.createHostPage(size)
		} else {
			page, err = d.context.CreatePage(d.card, size, d.card.Memory())
		}
		return markNoMemory(err)
	})
	return engine.Page(page), err
}

func (d *device) ReleasePage(page engine.Page) error {
	return d.timed(func() error {
		err := d.context.ReleasePage(uint64(page))
		if err == nil {
			d.host.released(uint64(page))
		}
		return err
	})
}

func (d *device) AllowPeer(ordinal int) error {
	if ordinal == d.card.Ordinal {
		return nil
	}
	return d.timed(func() error {
		peer, err := cudriver.FindDevice(ordinal)
		if err != nil {
			return err
		}
		reaches, err := peer.CanReach(d.card)
		if err != nil {
			return err
		}
		if !reaches {
			return fmt.Errorf("device %d has no peer access to device %d: %w", ordinal, d.card.Ordinal, errors.ErrUnsupported)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		if !slices.Contains(d.users, peer.Memory()) {
			d.peers, d.users = append(d.peers, peer), append(d.users, peer.Memory())
		}
		return nil
	})
}
