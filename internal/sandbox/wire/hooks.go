package wire

import "strings"

// Hooks is a set of a policy's hooks.
type Hooks uint32

// The five hooks of a pool, and the arbiter's.
const (
	HookReserve Hooks = 1 << iota
	HookGrow
	HookEvict
	HookOOMRetry
	HookTick
	HookArbitrate
)

var hookNames = [...]string{"reserve", "grow", "evict", "oom_retry", "tick", "arbitrate"}

// Names lists the hooks in the set as the ABI spells them.
func (h Hooks) Names() []string {
	var names []string
	for i, name := range hookNames {
		if h&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

func (h Hooks) String() string { return strings.Join(h.Names(), ", ") }
