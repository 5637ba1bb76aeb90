package alloc_test

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// newTagged makes a pool in which the tag "N" has a block of N+1 bytes.
func newTagged(t tester, count int, options alloc.Options, wiring alloc.Wiring) (*rig, []alloc.Block) {
	r, blocks := newWiredRig(t, simgpu.New(simgpu.Card{Total: 8 * GiB}), options, unwrapped, wiring), make([]alloc.Block, count)
	for i := range blocks {
		var err error
		blocks[i], err = r.Alloc(background, alloc.Request{Size: uint64(i + 1), Tag: strconv.Itoa(i)})
		r.must(err)
	}
	return r, blocks
}

func TestASummaryHasTheTagsThatAreLargestNow(t *testing.T) {
	r, blocks := newTagged(t, 1500, alloc.Options{}, alloc.Wiring{})
	largest := func() string { return strings.Join(slices.Sorted(maps.Keys(r.Summaries(3)[0].Tags)), " ") }
	equal(t, "the largest", largest(), "1497 1498 1499")
	r.must(r.Free(blocks[1498], 0))
	r.alloc(alloc.Request{Size: MiB, Tag: "7"})
	equal(t, "the largest after two changes", largest(), "1497 1499 7")
	equal(t, "names omitted", r.Summaries(3)[0].NamesOmitted, 1497)
	equal(t, "tags in the whole stats", len(r.stats().Tags), 1500)
}

func TestAPolicySeesATagAsSoonAsItIsAmongTheLargest(t *testing.T) {
	var seen []wire.Usage
	policy := &script{grow: func(p *wire.Pool, _ *wire.Request, _ *wire.Growth) error {
		seen = slices.Clone(p.Tags)
		return nil
	}}
	r, _ := newTagged(t, 1500, alloc.Options{Policy: policy}, alloc.Wiring{})
	r.alloc(alloc.Request{Size: 64 * MiB, Tag: "late"})
	r.bytes(64 * MiB)
	equal(t, "tags seen", len(seen), wire.MaxUsages)
	equal(t, "the first", seen[0], wire.Usage{Name: "late", Live: 64 * MiB})
}

func TestAReportForItsTextLeavesOutSmallTagsAndReadsTheSame(t *testing.T) {
	refuse := func(wiring alloc.Wiring) *alloc.OutOfMemoryError {
		r, blocks := newTagged(t, 300, alloc.Options{}, wiring)
		r.bytes(KiB)
		_ = r.refused(alloc.Request{Size: 9 * GiB})
		r.must(r.Free(blocks[299], 0))
		return r.refused(alloc.Request{Size: 9 * GiB})
	}
	whole, short := refuse(alloc.Wiring{}), refuse(alloc.Wiring{TextReports: true})
	equal(t, "the text", short.Error(), whole.Error())
	if len(whole.Stats.Tags) != 301 || len(short.Stats.Tags) > 10 || !strings.Contains(short.Error(), "294 more") {
		t.Errorf("the reports have %d and %d tags, and read:\n%v", len(whole.Stats.Tags), len(short.Stats.Tags), short)
	}
}
