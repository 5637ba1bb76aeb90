package alloc_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/gpu/simgpu"
)

func (r *rig) lend(b alloc.Block) *alloc.Loan {
	r.t.Helper()
	name, err := r.Export(background, b)
	r.must(err)
	loan, err := r.Lend(name)
	r.must(err)
	return loan
}

func (r *rig) borrow(loan *alloc.Loan) (*alloc.Import, error) {
	page := -1
	return r.Import(0, loan.Layout, func(use func(int) error) error {
		page++
		descriptor, err := loan.Descriptor(page)
		if err != nil {
			return err
		}
		return use(descriptor)
	})
}

// places is where a range lies on its pages, whatever its addresses.
func (r *rig) places(b alloc.Block) []simgpu.Extent {
	extents := r.gpu.Backing(b.Ptr, b.Size)
	for i := range extents {
		extents[i].At -= b.Ptr
	}
	return extents
}

func twoProcesses(t *testing.T) (owner, other *rig) {
	machine := simgpu.New(simgpu.H100())
	return newRigOn(t, machine, alloc.Options{Policy: packing()}, unwrapped), newRigOn(t, machine.NewProcess(), alloc.Options{}, unwrapped)
}

func TestAnImportLiesOnTheOwnersPages(t *testing.T) {
	owner, other := twoProcesses(t)
	for _, size := range []uint64{512, 9 * MiB, 37*MiB + 512, 3 * MiB, 100} {
		b := owner.bytes(size)
		im, err := other.borrow(owner.lend(b))
		other.must(err)
		if got, want := other.places(im.Block), owner.places(b); !slices.Equal(got, want) {
			t.Fatalf("a block of %d bytes is imported over %v, and lies on %v", size, got, want)
		}
		found, _ := other.Identify(im.Ptr + alloc.Ptr(size-1))
		_, beyond := other.Identify(im.Ptr + alloc.Ptr(size))
		equal(t, "the import at its last byte", found.Block, im.Block)
		equal(t, "an import beyond its end", beyond, false)
	}
	equal(t, "what the importer holds", other.stats().Held, 0)
}

func TestALentBlockOutlastsItsFree(t *testing.T) {
	for name, free := range map[string]func(*rig, alloc.Block) error{
		"on a stream":    func(r *rig, b alloc.Block) error { return r.Free(b, 0) },
		"after all work": func(r *rig, b alloc.Block) error { return r.FreeAfterWork(b, false) },
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := twoProcesses(t)
			b := r.bytes(21 * MiB)
			first, second, before := r.lend(b), r.lend(b), r.places(b)
			export, _ := r.Export(background, b)
			r.must(free(r, b))
			is(t, free(r, b), alloc.ErrUnknownBlock)
			_, err := r.Lend(export)
			is(t, err, invalid.Err)
			_, found := r.Find(0, b.Ptr)
			equal(t, "whether the program sees it", found || len(r.Blocks(0)) > 0, false)

			first.End()
			first.End()
			r.must(r.Trim(background, 0))
			next := r.bytes(21 * MiB)
			equal(t, "whether it is reused or gone", next.Ptr < b.Ptr+21*MiB || !slices.Equal(r.places(b), before), false)
			r.must(errors.Join(r.Audit(), r.Free(next, 0)))

			second.End()
			equal(t, "live", r.stats().Live, 0)
			equal(t, "anchored", r.stats().Anchored, 0)
			again := r.bytes(21 * MiB)
			equal(t, "the next block's address", again.Ptr, b.Ptr)
			r.lend(again)
			_, err = r.Lend(export)
			is(t, err, invalid.Err)
		})
	}
}

func TestTheEndOfALoanKeepsTheOwnersFence(t *testing.T) {
	r, _ := twoProcesses(t)
	b := r.alloc(alloc.Request{Size: 16 * MiB, Stream: 5})
	loan := r.lend(b)
	r.gpu.Work(5, b.Ptr, b.Size, time.Second)
	r.must(r.Free(b, 5))
	r.gpu.DestroyStream(5)
	loan.End()
	r.must(r.Trim(background, 0)) // the card objects if that unmaps it early
	equal(t, "held", r.stats().Held, 0)
}

func TestOnlyABlockOnTheDeviceIsExported(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{})
	shared, rest := r.bytes(16*MiB), r.bytes(32*MiB)
	r.lend(shared)
	r.must(r.Pause(background))
	equal(t, "the shared block's part on the host", r.onHost(shared), 0)
	if _, err := r.Export(background, rest); err == nil {
		t.Fatal("a block on the host was exported")
	}
	r.must(r.Resume(background))
	equal(t, "the other block's part on the host", r.onHost(rest), 0)
}

func isGone(im *alloc.Import) bool {
	select {
	case <-im.Gone():
		return true
	default:
		return false
	}
}

func TestClosingAnImportWaitsForWorkAndForACapture(t *testing.T) {
	owner, other := twoProcesses(t)
	im, err := other.borrow(owner.lend(owner.bytes(21 * MiB)))
	other.must(err)
	other.gpu.Work(5, im.Ptr, im.Size, time.Second)
	other.must(other.BeginCapture(0))
	other.must(im.Close())
	is(t, im.Close(), alloc.ErrUnknownBlock)
	equal(t, "gone during the capture", isGone(im), false)
	other.must(other.EndCapture(0))
	equal(t, "gone after it", isGone(im), true)
	equal(t, "mappings", other.gpu.InUse().Mappings, 0)
}

func TestAnImportThatStaysMappedIsNotGone(t *testing.T) {
	owner, other := twoProcesses(t)
	im, err := other.borrow(owner.lend(owner.bytes(21 * MiB)))
	other.must(err)
	other.gpu.Inject(simgpu.FailAll(simgpu.Unmap))
	other.must(im.Close())
	other.gpu.Inject(nil)
	equal(t, "gone", isGone(im), false)
}

func TestABadLayoutIsRefused(t *testing.T) {
	r := newRig(t, simgpu.H100(), alloc.Options{})
	for _, layout := range []alloc.Layout{
		{},
		{Pages: []uint64{3 * MiB}, Size: 1},
		{Pages: []uint64{1 << 63, 1 << 63, 2 * MiB}, Size: 1},
		{Pages: []uint64{2 * MiB}, Offset: MiB, Size: MiB + 1},
		{Pages: []uint64{2 * MiB}, Offset: 1<<64 - 1, Size: 2},
	} {
		_, err := r.Import(0, layout, nil)
		is(t, err, invalid.Err)
	}
}
