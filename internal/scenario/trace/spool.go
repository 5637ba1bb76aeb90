package trace

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"os"
	"strings"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

const (
	chunkBytes = 256 * units.KiB
	// residentChunks is about 300,000 steps: most traces never touch the disk.
	residentChunks = 12
)

// A spool holds steps, packed: a mask of the fields that are not zero, then those fields.
type spool struct {
	chunks []chunk
	open   []byte
	file   *os.File // unlinked
	filled int64

	// What does not pack into a number is kept here, and packed as its index plus 1.
	names   []string
	indexes map[string]uint64
	extras  []extra
}

// A chunk is whole steps, in data or else in the file.
type chunk struct {
	data   []byte
	offset int64
	size   int
}

type extra struct {
	limit   engine.Limit
	policy  *Choice
	expect  *Expectation
	kernels *Kernels
}

// The packed fields, commonest first so that most masks take one byte.
const (
	fieldKind = iota
	fieldLine
	fieldBlock
	fieldCount
	fieldSize
	fieldDuration
	fieldStream
	fieldSite
	fieldClient
	fieldTag
	fieldFlags
	fieldGraph
	fieldRoom
	fieldExtra
	fieldsInAll
)

const (
	flagEvictable = 1 << iota
	flagFails
	flagHasRoom
	flagDiscard
)

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

func (s *spool) add(step *Step) error {
	fields := [fieldsInAll]uint64{
		fieldKind: uint64(step.Kind), fieldLine: uint64(step.Line), fieldBlock: uint64(step.Block),
		fieldCount: uint64(step.Count), fieldSize: step.Size, fieldDuration: uint64(step.Duration),
		fieldStream: step.Stream, fieldSite: uint64(step.Site), fieldGraph: step.Graph, fieldRoom: step.Room,
		fieldClient: s.index(step.Client), fieldTag: s.index(step.Tag),
		fieldFlags: flagIf(step.Evictable, flagEvictable) | flagIf(step.Fails, flagFails) | flagIf(step.HasRoom, flagHasRoom) |
			flagIf(step.Discard, flagDiscard),
	}
	if more := (extra{step.Limit, step.Policy, step.Expect, step.Kernels}); more != (extra{}) {
		s.extras = append(s.extras, more)
		fields[fieldExtra] = uint64(len(s.extras))
	}
	if len(s.names)+len(s.extras) > maxSideEntries {
		return fmt.Errorf("the trace passes the limit of %d distinct clients, tags, and policy, limit, expect and work lines", maxSideEntries)
	}
	var mask uint64
	for i, field := range &fields {
		mask |= flagIf(field != 0, 1<<i)
	}
	s.open = binary.AppendUvarint(s.open, mask)
	for ; mask != 0; mask &= mask - 1 {
		s.open = binary.AppendUvarint(s.open, fields[bits.TrailingZeros64(mask)])
	}
	if len(s.open) >= chunkBytes {
		s.seal()
	}
	return nil
}

func (s *spool) index(name string) uint64 {
	if name == "" {
		return 0
	}
	index := s.indexes[name]
	if index == 0 {
		if s.indexes == nil {
			s.indexes = map[string]uint64{}
		}
		name = strings.Clone(name)
		s.names = append(s.names, name)
		index = uint64(len(s.names))
		s.indexes[name] = index
	}
	return index
}

// seal ends the open chunk. If the temporary folder is full or missing, the chunk stays in memory.
func (s *spool) seal() {
	if len(s.chunks) == residentChunks {
		if file, err := os.CreateTemp("", "gpupolicy-trace-"); err == nil {
			_ = os.Remove(file.Name())
			s.file = file
		}
	}
	if s.file != nil {
		if _, err := s.file.WriteAt(s.open, s.filled); err == nil {
			s.chunks = append(s.chunks, chunk{offset: s.filled, size: len(s.open)})
			s.filled += int64(len(s.open))
			s.open = s.open[:0]
			return
		}
	}
	s.chunks = append(s.chunks, chunk{data: s.open})
	s.open = make([]byte, 0, chunkBytes+fieldsInAll*binary.MaxVarintLen64)
}

func (s *spool) walk(visit func(*Step) error) error {
	var buffer []byte
	for _, c := range s.chunks {
		data := c.data
		if data == nil {
			if cap(buffer) < c.size {
				buffer = make([]byte, 2*c.size)
			}
			data = buffer[:c.size]
			if _, err := s.file.ReadAt(data, c.offset); err != nil {
				return fmt.Errorf("reading the trace back from its temporary file: %w", err)
			}
		}
		if err := s.unpack(data, visit); err != nil {
			return err
		}
	}
	return s.unpack(s.open, visit)
}

func (s *spool) unpack(data []byte, visit func(*Step) error) error {
	var step Step
	for len(data) > 0 {
		var fields [fieldsInAll]uint64
		mask, size := binary.Uvarint(data)
		for data = data[size:]; mask != 0; mask &= mask - 1 {
			fields[bits.TrailingZeros64(mask)], size = binary.Uvarint(data)
			data = data[size:]
		}
		flags := fields[fieldFlags]
		step = Step{
			Kind: Kind(fields[fieldKind]), Line: int(fields[fieldLine]), Block: uint32(fields[fieldBlock]),
			Count: uint32(fields[fieldCount]), Size: fields[fieldSize], Duration: time.Duration(fields[fieldDuration]),
			Stream: fields[fieldStream], Site: uint32(fields[fieldSite]), Graph: fields[fieldGraph], Room: fields[fieldRoom],
			Evictable: flags&flagEvictable != 0, Fails: flags&flagFails != 0, HasRoom: flags&flagHasRoom != 0,
			Discard: flags&flagDiscard != 0,
		}
		if i := fields[fieldClient]; i != 0 {
			step.Client = s.names[i-1]
		}
		if i := fields[fieldTag]; i != 0 {
			step.Tag = s.names[i-1]
		}
		if i := fields[fieldExtra]; i != 0 {
			more := s.extras[i-1]
			step.Limit, step.Policy, step.Expect, step.Kernels = more.limit, more.policy, more.expect, more.kernels
		}
		if err := visit(&step); err != nil {
			return err
		}
	}
	return nil
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
