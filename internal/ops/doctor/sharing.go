package doctor

import (
	"context"
	"os"
	"slices"

	"github.com/gpupolicy/gpupolicy/internal/ops/launch"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
)

// Sharing is what `gpupolicy run --share` would meet.
type Sharing struct {
	// Possible is set when the machine and the installation put no obstacle in its way.
	Possible  bool     `json:"possible"`
	Obstacles []string `json:"obstacles"`
	Folder    string   `json:"folder"`
	// Arbiter is null if none runs, or if there is an ArbiterProblem.
	Arbiter        *Arbiter `json:"arbiter"`
	ArbiterProblem string   `json:"arbiter_error,omitempty"`
}

// An Arbiter is one that answered.
type Arbiter struct {
	PID     int    `json:"pid"`
	Policy  string `json:"policy"`
	Members int    `json:"members"`
}

// ExamineSharing starts no arbiter, and makes no folder.
func ExamineSharing(ctx context.Context, m Machine) Sharing {
	s := Sharing{Obstacles: obstacles(m), Folder: sharing.Folder()}
	s.Possible = len(s.Obstacles) == 0
	report, err := sharing.Glance(ctx, s.Folder)
	if err != nil {
		s.ArbiterProblem = err.Error()
	}
	if report != nil {
		members := map[uint64]bool{} // one may be on several cards
		for _, card := range report.Cards {
			for _, member := range card.Members {
				members[member.Number] = true
			}
		}
		s.Arbiter = &Arbiter{PID: report.PID, Policy: report.Policy, Members: len(members)}
	}
	return s
}

func obstacles(m Machine) []string {
	found := []string{}
	canOffload := func(c Card) bool { return c.Supports != nil && c.Supports.VirtualMemory && c.Supports.HostPages }
	switch {
	case !m.Usable:
		found = append(found, "no card here can hold a pool")
	case !slices.ContainsFunc(m.Cards, canOffload):
		found = append(found, "the driver has no host pages, so no member's data can leave a card")
	}
	if launch.GateIsOff(os.Environ()) {
		found = append(found, "GPUPOLICY_GATE turns off the gate, which a member needs")
	}
	if _, err := launch.FindLibraries(); err != nil {
		found = append(found, "the gate's libraries are not installed")
	}
	return found
}
