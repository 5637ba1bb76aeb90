package alloc

import (
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// budget says how much a pool may hold, and which layer says no. The pool's lock guards it.
type budget struct {
	*card
	pages *pageStore
	quiet *quiet

	limit                Limit
	ceiling, hostCeiling uint64 // the policy's
	charged              uint64
	outside              uint64 // what others held on the card, as last seen
}

func (b *budget) limitBytes() uint64 {
	return units.LimitBytes(b.limit.Bytes, b.limit.Share, b.info.Total)
}

// allowance is the most that the pool may hold on the device, and who says so.
func (b *budget) allowance() (uint64, wire.Cause) {
	most, cause := b.info.Total, wire.CauseCard
	if limit := b.limitBytes(); limit != 0 && above(limit, b.charged) < most {
		most, cause = above(limit, b.charged), wire.CauseLimit
	}
	if b.ceiling != 0 && b.ceiling < most {
		most, cause = b.ceiling, wire.CauseCeiling
	}
	return most, cause
}

func (b *budget) excess() uint64 {
	most, _ := b.allowance()
	return above(b.pages.counts[OnDevice].kept(), most)
}

// room is how much more the pool may create, below zero if it holds too much, and what bounds it.
func (b *budget) room(where Location) (int64, wire.Cause) {
	if where == OnHost {
		room := int64(b.hostSpare())
		if b.hostCeiling != 0 && !b.quiet.pausing {
			room = min(room, int64(min(b.hostCeiling, b.hostTotal))-int64(b.pages.counts[OnHost].held))
		}
		return room, wire.CauseHost
	}
	most, cause := b.allowance()
	room := int64(most) - int64(b.pages.counts[OnDevice].held)
	if free := int64(b.cardFree()); free < room {
		return free, wire.CauseCard
	}
	return room, cause
}

// cardFree is what nobody holds on the card. If the driver does not say, creating pages will tell.
func (b *budget) cardFree() uint64 {
	ours := b.pages.counts[OnDevice].held + b.charged
	free, err := b.device.FreeMemory()
	if err != nil {
		return above(b.info.Total, ours)
	}
	if outside := above(b.info.Total, free+ours); outside != b.outside {
		b.outside = outside
		b.record(Step{Kind: StepOutside, Size: outside})
	}
	return free
}

// hostSpare is how much more host memory can be pinned. Pinned memory cannot be
// swapped out, so a sixteenth is left for the process to live on.
func (b *budget) hostSpare() uint64 {
	if b.hostTotal == 0 {
		return 0
	}
	total, available, err := b.device.HostMemory()
	if err != nil {
		return 0
	}
	return min(above(available, total/16), above(total-total/16, b.pages.counts[OnHost].held))
}
