//go:build !wasm

package sdk_test

import (
	"encoding/json"
	"testing"

	"github.com/gpupolicy/gpupolicy/hostabi"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// probesOf are the three twins in a folder of testdata/probe, and the two frozen from them.
func probesOf(topic string) []testGuest {
	return []testGuest{
		{name: "go", module: built(topic + "/go")},
		{name: "rust", module: built(topic + "/rust"), toolchain: true},
		{name: "c", module: built(topic + "/c"), toolchain: true},
		{name: "frozen rust", module: frozen(topic + "-rust.wasm")},
		{name: "frozen c", module: frozen(topic + "-c.wasm")},
	}
}

// A dialogue must be asked in its order: a grow may report on the evict before it.
type dialogue []struct {
	Name, Hook string
	Pool       wire.Pool
	Own, Reply json.RawMessage
}

func checkDialogue(t *testing.T, topic string) {
	each(t, probesOf(topic), func(t *testing.T, g testGuest) {
		_, instance := g.start(t, hostabi.Options{})
		for _, q := range *fixture[dialogue](t, topic+".json") {
			t.Run(q.Name, func(t *testing.T) { checkHook(t, instance, q.Hook, &q.Pool, q.Own, q.Reply) })
		}
	})
}

func TestGuestsGiveTheFrozenRepliesBehindAGate(t *testing.T) { checkDialogue(t, "gate") }

func TestGuestsAskForWholePages(t *testing.T) { checkDialogue(t, "pages") }
