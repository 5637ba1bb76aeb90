// Package verify plays the program's part on a real card: it makes streams,
// and queues kernels that write a pattern into a block, check it, or take time.
package verify

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/gpu"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

//go:embed kernels.ptx
var kernels string

const (
	wordSize = 8
	threads  = 256
	// mostBlocks fills the largest card a few times over; each thread then strides.
	mostBlocks = 4096
)

// A Verifier queues work in one device's primary context. But for Wait and
// Close, its methods are safe from any goroutine.
type Verifier struct {
	card              *cudriver.Device
	context           cudriver.Context
	module            cudriver.Module
	fill, check, spin cudriver.Kernel
	report            uint64
	tickets           atomic.Uint64

	mu      sync.Mutex
	streams []cudriver.Stream
}

// A Mismatch is a block that did not hold its pattern.
type Mismatch struct {
	Seed   uint64
	Offset uint64 // of the first wrong word
	Words  uint64 // how many are wrong, of 8 bytes each
}

func (m *Mismatch) String() string {
	return fmt.Sprintf("%d wrong words from offset %d in the block with seed %d", m.Words, m.Offset, m.Seed)
}

// Open retains a device's primary context and loads the kernels.
func Open(ordinal int) (*Verifier, error) {
	card, err := cudriver.FindDevice(ordinal)
	if err != nil {
		return nil, err
	}
	v := &Verifier{card: card}
	if v.context, err = card.Retain(); err != nil {
		return nil, err
	}
	if err := v.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("loading the kernels that verify: %w", err), v.Close())
	}
	return v, nil
}

func (v *Verifier) load() (err error) {
	if v.module, err = v.context.LoadModule(kernels); err != nil {
		return err
	}
	for name, kernel := range map[string]*cudriver.Kernel{"fill": &v.fill, "check": &v.check, "spin": &v.spin} {
		if *kernel, err = v.context.FindKernel(v.module, "gpupolicy_"+name); err != nil {
			return err
		}
	}
	if v.report, err = v.context.FindGlobal(v.module, "gpupolicy_report"); err != nil {
		return err
	}
	return v.clearReport()
}

func (v *Verifier) clearReport() error {
	var empty [4 * wordSize]byte
	binary.NativeEndian.PutUint64(empty[2*wordSize:], math.MaxUint64)
	if err := v.context.Write(v.report, empty[:]); err != nil {
		return err
	}
	return v.context.WaitStream(cudriver.DefaultStream)
}

// NewStream makes a stream that is ordered with no other. It lasts until Close.
func (v *Verifier) NewStream() (gpu.Stream, error) {
	stream, err := v.context.CreateStream(cudriver.NonBlocking)
	if err != nil {
		return 0, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.streams = append(v.streams, stream)
	return gpu.Stream(stream), nil
}

// Fill queues the writing of a pattern that depends on the seed and the offset.
func (v *Verifier) Fill(stream gpu.Stream, at gpu.Ptr, size, seed uint64) error {
	return v.sweep(stream, v.fill, at, size, seed)
}

// Check queues a comparison with what Fill wrote. Wait gives the result.
func (v *Verifier) Check(stream gpu.Stream, at gpu.Ptr, size, seed uint64) error {
	return v.sweep(stream, v.check, at, size, seed, v.report, v.tickets.Add(1))
}

func (v *Verifier) sweep(stream gpu.Stream, kernel cudriver.Kernel, at gpu.Ptr, size uint64, rest ...uint64) error {
	if size == 0 {
		return nil
	}
	if at%wordSize != 0 {
		return fmt.Errorf("cannot verify at %#x, which is not aligned to %d bytes", at, wordSize)
	}
	blocks := int(min((size-1)/(threads*wordSize)+1, mostBlocks))
	return v.context.Launch(cudriver.Stream(stream), kernel, blocks, threads, append([]uint64{uint64(at), size}, rest...)...)
}

// Spin queues a kernel that keeps the stream busy for d.
func (v *Verifier) Spin(stream gpu.Stream, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	return v.context.Launch(cudriver.Stream(stream), v.spin, 1, 1, uint64(d))
}

// Follow makes a stream's later work wait for what is queued on an earlier one.
func (v *Verifier) Follow(stream, earlier gpu.Stream) error {
	return v.context.Follow(cudriver.Stream(stream), cudriver.Stream(earlier))
}

// Wait waits for all the context's work. It returns the first block that failed
// its check since the last Wait, or nil.
func (v *Verifier) Wait() (*Mismatch, error) {
	if err := v.context.Synchronize(); err != nil {
		return nil, err
	}
	var report [4 * wordSize]byte
	if err := v.context.Read(report[:], v.report); err != nil {
		return nil, err
	}
	word := func(i int) uint64 { return binary.NativeEndian.Uint64(report[i*wordSize:]) }
	if word(0) == 0 {
		return nil, nil
	}
	return &Mismatch{Seed: word(1), Offset: word(2), Words: word(3)}, v.clearReport()
}

// Close waits for the queued work, destroys the streams and lets go of the context.
func (v *Verifier) Close() error {
	if v.context == 0 {
		return nil
	}
	failures := []error{v.context.Synchronize()}
	for _, stream := range v.streams {
		failures = append(failures, v.context.DestroyStream(stream))
	}
	if v.module != 0 {
		failures = append(failures, v.context.UnloadModule(v.module))
	}
	v.context = 0
	return errors.Join(append(failures, v.card.Release())...)
}
