package arbiter_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/ops/arbiter"
	"github.com/gpupolicy/gpupolicy/policies"
)

// BenchmarkDecision is one report and the decision after it, under fairshare, on a card that is twice too small.
// A tenth of the members are at work.
func BenchmarkDecision(b *testing.B) {
	module, err := policies.Read(policies.DefaultArbiter)
	if err != nil {
		b.Fatal(err)
	}
	policy, err := hostabi.Load(module, hostabi.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer policy.Close()
	for _, count := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			r, size := newRig(b, arbiter.Options{Policy: policy}), 2*cardTotal/uint64(count)
			var members []*puppet
			for i := range count {
				p := r.join(arbiter.Identity{Name: fmt.Sprint("member ", i)})
				p.tell(func(d *alloc.Demand) {
					d.Need, d.Data, d.Held, d.Host, d.HostHeld = size, size, size/2, size/2, size/2
					d.Idle = time.Duration(i*7%10) * time.Minute
				})
				members = append(members, p)
			}
			for i := 0; b.Loop(); i++ {
				members[i%count].tell(func(d *alloc.Demand) { d.Held = min(d.Need, members[i%count].orders[0].Bytes) })
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/member")
			equal(b, "faults", r.Status().PolicyFaults, 0)
		})
	}
}
