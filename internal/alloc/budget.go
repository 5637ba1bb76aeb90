package alloc

import (
	"cmp"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// A layer is one owner's limit on a pool. The lowest holds, and no owner can lift another's.
type layer int

const (
	operatorLayer  layer = iota // Options.Limit and SetLimit
	frameworkLayer              // such as PyTorch's memory fraction
	processLayer                // on the whole process, so the pool gets a part of it
	layerCount
)

var layerNames = [layerCount]string{operatorLayer: "operator", frameworkLayer: "framework", processLayer: "process"}

// budget says how much a pool may hold, and which layer says no. The pool's lock guards it.
type budget struct {
	*card
	pages *pageStore

	limits               [layerCount]Limit
	ceiling, hostCeiling uint64 // the policy's; unlike a limit, they leave out what is charged
	// margin is what the policy leaves free on the card. It is lifted for an attempt that would otherwise be the last.
	margin       uint64
	marginLifted bool
	charged      uint64
	outside      uint64 // what others held on the card, as last seen
	grant        grant
	rest         processRest
}

// A grant is the arbiter's layer. It changes too often to be shown as a limit, and may be zero.
type grant struct {
	given       bool
	bytes, host uint64
	forDriver   uint64 // the part of bytes that is left free for the driver
}

// granted is what the grant leaves for the pool's own pages.
func (b *budget) granted() uint64 { return above(b.grant.bytes, b.charged+b.grant.forDriver) }

func (b *budget) grantBinds() bool {
	own, _ := b.ownAllowance()
	return b.grant.given && b.granted() < own
}

func (b *budget) overGrant() uint64 {
	if !b.grant.given {
		return 0
	}
	return above(b.pages.counts[OnDevice].kept(), b.granted())
}

// lowestLimit is zero if no layer has one.
func (b *budget) lowestLimit() (bytes uint64, owner layer) {
	for l := range layerCount {
		if here := b.limitOf(l); here != 0 && (bytes == 0 || here < bytes) {
			bytes, owner = here, l
		}
	}
	return bytes, owner
}

// limitOf is a layer's cap on held and charged memory, or zero.
func (b *budget) limitOf(l layer) uint64 {
	if b.limits[l] == (Limit{}) {
		return 0
	}
	if l == processLayer {
		return b.leftOfProcessLimit()
	}
	return units.LimitBytes(b.limits[l].Bytes, b.limits[l].Share, b.info.Total)
}

func (b *budget) limitBytes() uint64 {
	bytes, _ := b.lowestLimit()
	return bytes
}

// limitsByOwner is nil if no layer has a limit.
func (b *budget) limitsByOwner() (limits map[string]uint64) {
	for l := range layerCount {
		if bytes := b.limitOf(l); bytes != 0 {
			if limits == nil {
				limits = map[string]uint64{}
			}
			limits[layerNames[l]] = bytes
		}
	}
	return limits
}

// allowance is the most that the pool may hold on the device, and who says so.
func (b *budget) allowance() (uint64, wire.Cause) {
	if b.grant.given && b.grantBinds() {
		return b.granted(), wire.CauseLimit
	}
	return b.ownAllowance()
}

// ownAllowance leaves the grant aside.
func (b *budget) ownAllowance() (uint64, wire.Cause) {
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
func (b *budget) room(where Location) (int64, wire.Cause) { return b.roomInTrade(where, 0) }

// roomInTrade is room for a pool that held heldBefore until it gave up pages for others.
// It may take as much again even inside the margin, where a release would otherwise gain it nothing.
func (b *budget) roomInTrade(where Location, heldBefore uint64) (int64, wire.Cause) {
	if where == OnHost {
		return min(int64(b.hostSpareInTrade(heldBefore)), int64(b.hostCap())-int64(b.pages.pinned.bytes()), b.hostGrantLeft()), wire.CauseHost
	}
	most, cause := b.allowance()
	counts := &b.pages.counts[OnDevice]
	room := int64(most) - int64(counts.held+counts.promised)
	free := above(b.cardFree(), counts.promised)
	if !b.marginLifted && !b.grant.given { // an arbiter leaves the margin out of its grants
		free = max(above(free, b.margin), min(free, above(heldBefore, counts.held+counts.promised)))
	}
	if int64(free) < room {
		return int64(free), wire.CauseCard
	}
	return room, cause
}

// hostExcess is how far the host pages are over their cap or their grant.
func (b *budget) hostExcess() uint64 {
	return max(above(b.pages.pinned.bytes(), b.hostCap()), uint64(max(-b.hostGrantLeft(), 0)))
}

func (b *budget) hostGrantLeft() int64 {
	if !b.grant.given {
		return everything
	}
	return int64(b.grant.host) - int64(b.pages.counts[OnHost].held+b.pages.counts[OnHost].promised)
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

// mostPinned is what the process's pools may pin together, whatever a policy says.
// Pinned memory cannot be swapped out, so a sixteenth is left for the process to live on.
func (b *budget) mostPinned() uint64 { return b.hostTotal - b.hostTotal/16 }

// hostCap is mostPinned, or the policy's cap if that is lower.
func (b *budget) hostCap() uint64 { return min(cmp.Or(b.hostCeiling, everything), b.mostPinned()) }

// hostSpare is how much more host memory can be pinned, leaving the policy's cap aside.
func (b *budget) hostSpare() uint64 {
	if b.hostTotal == 0 {
		return 0
	}
	total, available, err := b.device.HostMemory()
	if err != nil {
		return 0
	}
	return min(above(available, total/16), above(total-total/16, b.pages.pinned.bytes()))
}

// hostSpareInTrade is hostSpare, or what the pool has given up since it held heldBefore if that is more.
func (b *budget) hostSpareInTrade(heldBefore uint64) uint64 {
	host := &b.pages.counts[OnHost]
	return max(b.hostSpare(), above(heldBefore, host.held+host.promised))
}
