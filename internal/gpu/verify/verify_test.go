package verify

import (
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open returns a Verifier and zeroed memory, on a card or on the fake driver.
func open(t *testing.T, size uint64) (*Verifier, engine.Ptr) {
	t.Helper()
	if !fakecuda.WantGPU() {
		fakecuda.Use(t)
	}
	v, err := Open(0)
	must(t, err)
	at, err := v.context.AllocHost(size)
	must(t, err)
	must(t, v.context.Write(at, make([]byte, size)))
	t.Cleanup(func() {
		must(t, v.context.FreeHost(at))
		must(t, v.Close())
	})
	return v, engine.Ptr(at)
}

func expect(t *testing.T, v *Verifier, want *Mismatch) {
	t.Helper()
	got, err := v.Wait()
	must(t, err)
	if (got == nil) != (want == nil) || (got != nil && *got != *want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestCheckFindsOneWrongByteAnywhere(t *testing.T) {
	const size = 9<<20 + 5 // more than one stride, and a tail
	v, at := open(t, size+16)
	for _, offset := range []uint64{0, 4099, 8<<20 + 8, size - 1} {
		must(t, v.Fill(0, at, size, 7))
		must(t, v.Check(0, at, size, 7))
		expect(t, v, nil)

		one := []byte{0}
		must(t, v.context.Read(one, uint64(at)+offset))
		must(t, v.context.Write(uint64(at)+offset, []byte{one[0] ^ 0x80}))
		must(t, v.Check(0, at, size, 7))
		expect(t, v, &Mismatch{Seed: 7, Offset: offset &^ 7, Words: 1})
	}
	var past [16]byte
	must(t, v.context.Read(past[:], uint64(at)+size))
	if past != [16]byte{} {
		t.Errorf("Fill wrote past the end: %x", past)
	}
}

func TestOnlyTheFirstBadBlockIsReported(t *testing.T) {
	const size = 4096
	v, at := open(t, size)
	must(t, v.Fill(0, at, size, 1))
	must(t, v.Check(0, at, size, 2))
	must(t, v.Check(0, at+512, 512, 1)) // the right seed at the wrong place
	expect(t, v, &Mismatch{Seed: 2, Words: size / 8})
	must(t, v.Check(0, at+512, 512, 1))
	expect(t, v, &Mismatch{Seed: 1, Words: 512 / 8})
}

func TestFollowOrdersTwoStreams(t *testing.T) {
	v, at := open(t, 512)
	writer, err := v.NewStream()
	must(t, err)
	reader, err := v.NewStream()
	must(t, err)
	must(t, v.Spin(writer, 20*time.Millisecond))
	must(t, v.Fill(writer, at, 512, 1))
	must(t, v.Follow(reader, writer))
	must(t, v.Check(reader, at, 512, 1))
	expect(t, v, nil)
}
