package arbiter_test

import (
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/ops/arbiter"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

const (
	GiB       = units.GiB
	cardTotal = 24 * GiB
)

// A script is a policy that gives each member the grant under its name.
type script struct {
	wire.Instance
	grants map[string]wire.Grant
	budget uint64
	fault  error
	saw    wire.Machine
	starts int
}

func (s *script) Name() string      { return "script" }
func (s *script) Hooks() wire.Hooks { return wire.HookArbitrate }
func (s *script) Close() error      { return nil }

func (s *script) Start() (wire.Instance, error) {
	s.starts++
	return s, nil
}

func (s *script) Arbitrate(m *wire.Machine, answer *wire.Allotment) (bool, error) {
	s.saw, answer.HostBudget = *m, s.budget
	for _, member := range m.Members {
		answer.Grants = append(answer.Grants, s.grants[member.Name])
	}
	return true, s.fault
}

type rig struct {
	*arbiter.Arbiter
	t      testing.TB
	clock  *simgpu.Clock
	policy *script
}

func newRig(t testing.TB, options arbiter.Options) *rig {
	r := &rig{t: t, clock: new(simgpu.Clock), policy: &script{grants: map[string]wire.Grant{}}}
	if options.Clock, options.HostTotal = r.clock, 256*GiB; options.Policy == nil {
		options.Policy = r.policy
	}
	var err error
	if r.Arbiter, err = arbiter.New(options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

// A puppet is a member that does only what the test says.
type puppet struct {
	*arbiter.Member
	rig     *rig
	demands [2]alloc.Demand // by device
	orders  [2]alloc.Order
	got     int
}

func (r *rig) join(who arbiter.Identity) *puppet {
	p := &puppet{rig: r, demands: [2]alloc.Demand{{Card: "first", Total: cardTotal}, {Card: "second", Total: cardTotal}}}
	p.Member = r.Join(who, func(device int, order alloc.Order) { p.orders[device], p.got = order, p.got+1 })
	return p
}

// holder has been granted bytes of the first card, and holds them.
func (r *rig) holder(who arbiter.Identity, bytes uint64) *puppet {
	r.policy.grants[who.Name] = wire.Grant{Bytes: bytes}
	p := r.join(who)
	p.tell(func(d *alloc.Demand) { d.Need, d.Data, d.Held = bytes, bytes, bytes })
	p.tell(nil)
	return p
}

func (r *rig) waiter(name string, bytes uint64) *puppet {
	r.policy.grants[name] = wire.Grant{Bytes: bytes}
	p := r.join(arbiter.Identity{Name: name})
	p.tell(func(d *alloc.Demand) { d.Need, d.Data, d.Waiting = bytes, bytes, true })
	return p
}

// tell confirms the last order on the first card, with a change.
func (p *puppet) tell(change func(*alloc.Demand)) { p.tellOn(0, change) }

func (p *puppet) tellOn(device int, change func(*alloc.Demand)) {
	p.rig.t.Helper()
	d := &p.demands[device]
	if d.Heard, d.Free = p.orders[device].Number, nil; change != nil {
		change(d)
	}
	if err := p.Tell(device, *d); err != nil {
		p.rig.t.Fatal(err)
	}
	p.rig.clock.Advance(time.Millisecond)
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func pointer[T any](value T) *T { return &value }
