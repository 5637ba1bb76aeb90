package trace

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

const howToRecord = "call torch.cuda.memory._record_memory_history(max_entries=1_000_000) before the work, " +
	"and torch.cuda.memory._dump_snapshot(path) after it"

// A snapshotReader turns one device of a PyTorch memory snapshot into steps.
type snapshotReader struct {
	*heap
	*history
	segments []uint32 // the state at the end
	events   []uint32
	sites    map[object]uint32
}

func readSnapshot(t *Trace, content io.Reader, source *input, device *int) error {
	h, root, err := unpickle(content, source)
	if err != nil {
		return err
	}
	r := snapshotReader{heap: h, history: newHistory(t, "torch"), sites: map[object]uint32{}}
	if err := r.pick(root, device); err != nil {
		return err
	}
	if t.StateOnly = !r.hasAction("alloc", "free_completed", "free"); t.StateOnly {
		t.warn("the snapshot has no history, so only its final state is replayed. To record a history, " + howToRecord)
	}
	r.hold(r.heldAtStart())
	if err := r.readEvents(); err != nil {
		return err
	}
	if err := r.readFinalState(); err != nil {
		return err
	}
	return r.finish()
}

func (r *snapshotReader) pick(root value, wanted *int) error {
	const notOne = "the pickle is not a PyTorch memory snapshot: it has no segments. To write one, "
	if root.kind != objectValue {
		return errors.New(notOne + howToRecord)
	}
	top := r.dict(uint32(root.bits))
	segments, traces := r.list(top.items), r.list(top.traces)
	if !top.hasKey(keySegments) && !top.hasKey(keyDeviceTraces) {
		// torch.cuda.memory_snapshot() gives the segments alone.
		if segments = r.list(uint32(root.bits)); len(segments) == 0 || !r.dict(segments[0]).hasKey(keyBlocks) {
			return errors.New(notOne + howToRecord)
		}
	}
	if err := r.checkLayout(top); err != nil {
		return err
	}
	counts := map[int]int{}
	for device, events := range traces {
		if n := len(r.list(events)); n > 0 {
			counts[device] = n
		}
	}
	for _, segment := range segments {
		counts[int(r.dict(segment).number)]++
	}
	if len(counts) == 0 {
		return errors.New("the snapshot is empty: the program had allocated nothing on a GPU. To record a history, " + howToRecord)
	}
	if err := r.trace.pickDevice(counts, wanted); err != nil {
		return err
	}
	r.segments = slices.DeleteFunc(slices.Clone(segments), func(id uint32) bool { return int(r.dict(id).number) != r.trace.Device })
	if r.trace.Device < len(traces) {
		r.events = r.list(traces[r.trace.Device])
	}
	return nil
}

// checkLayout refuses a snapshot of an unknown shape, which would otherwise read as empty.
func (r *snapshotReader) checkLayout(top *record) error {
	isNoList := func(id uint32) bool { return r.objects.at(id).kind != listObject }
	switch {
	case top.bad == keySegments, top.hasKey(keySegments) && isNoList(top.items):
		return errors.New("the snapshot's segments is not a list")
	case top.bad == keyDeviceTraces, top.hasKey(keyDeviceTraces) && (isNoList(top.traces) || slices.ContainsFunc(r.list(top.traces), isNoList)):
		return errors.New("the snapshot's device_traces is not a list with a list of events for each device")
	}
	return nil
}

// endsWithPendingFree reports whether a freed block was still waiting for its streams at the end.
func (r *snapshotReader) endsWithPendingFree() bool {
	seen := map[uint32]bool{} // segments may share one list
	return slices.ContainsFunc(r.segments, func(id uint32) bool {
		blocks := r.dict(id).items
		if seen[blocks] {
			return false
		}
		seen[blocks] = true
		return slices.ContainsFunc(r.list(blocks), func(id uint32) bool { return strings.HasSuffix(r.texts[r.dict(id).word], "_free") })
	})
}

func (r *snapshotReader) hasAction(actions ...string) bool {
	return slices.ContainsFunc(r.events, func(id uint32) bool { return slices.Contains(actions, r.texts[r.dict(id).word]) })
}

// growth is what an event adds to PyTorch's reserved memory.
func (r *snapshotReader) growth(event *record) int64 {
	switch r.texts[event.word] {
	case "segment_alloc", "segment_map":
		return int64(min(event.size, maxBlockBytes))
	case "segment_free", "segment_unmap":
		return -int64(min(event.size, maxBlockBytes))
	}
	return 0
}

func heldAfter(held uint64, growth int64) uint64 {
	return uint64(min(max(int64(held)+growth, 0), maxBlockBytes))
}

// heldAtStart runs the history backwards from the final segments.
func (r *snapshotReader) heldAtStart() uint64 {
	var held uint64
	for _, id := range r.segments {
		held = heldAfter(held, int64(min(r.dict(id).size, maxBlockBytes)))
	}
	for _, id := range slices.Backward(r.events) {
		held = heldAfter(held, -r.growth(r.dict(id)))
	}
	return held
}

func (r *snapshotReader) readEvents() error {
	dies := "free_completed"
	if !r.hasAction(dies) && r.hasAction("free_requested") && !r.endsWithPendingFree() {
		dies = "free_requested"
		r.trace.warn("the history has no free_completed, so blocks die at free_requested, which may be early")
	}
	var now uint64
	for i, id := range r.events {
		event := r.dict(id)
		r.line = i + 1
		r.check(sound(event, keyAction))
		if event.time > now && now != 0 {
			r.sleep(time.Duration(min(event.time-now, uint64(maxGap/time.Microsecond))) * time.Microsecond)
		}
		now = max(now, event.time)
		block := request{address: event.address, size: event.size, stream: event.stream}
		switch r.texts[event.word] {
		case "alloc":
			r.check(sound(event, keyAddr, keySize))
			block.site = r.site(event.stack)
			r.alloc(block)
		case dies, "free":
			r.check(sound(event, keyAddr, keySize))
			r.free(block)
		case "oom":
			r.check(sound(event, keySize))
			block.site = r.site(event.stack)
			step := r.step(Refused, block)
			step.Room, step.HasRoom = event.room, event.hasKey(keyDeviceFree)
			r.add(step)
		default:
			r.hold(heldAfter(r.held, r.growth(event)))
		}
		if r.err != nil {
			return fmt.Errorf("event %d of device %d: %w", r.line, r.trace.Device, r.err)
		}
	}
	return nil
}

// readFinalState adds the blocks that are in use at the end and that the history never saw allocated.
func (r *snapshotReader) readFinalState() error {
	blocks := 0
	for i, id := range r.segments {
		segment := r.dict(id)
		r.check(sound(segment, keyAddress, keyBlocks))
		address := segment.address
		for _, id := range r.list(segment.items) {
			block := r.dict(id)
			r.check(sound(block, keySize, keyState))
			if blocks++; blocks > 2*maxLiveBlocks { // segments may share one list
				r.check(errTooManyBlocks)
				break
			}
			if block.hasKey(keyAddress) {
				address = block.address
			}
			if strings.HasPrefix(r.texts[block.word], "active") && !r.isLive(address) {
				r.older(r.describeBlock(block, address, segment.stream))
			}
			address += block.size
		}
		if r.err != nil {
			return fmt.Errorf("segment %d of device %d: %w", i+1, r.trace.Device, r.err)
		}
	}
	return nil
}

func (r *snapshotReader) describeBlock(block *record, address, stream uint64) request {
	size, stack := block.requested, block.stack
	// Before PyTorch 2.1 the size asked for and the stack are in a history.
	if past := r.list(block.items); len(past) > 0 {
		if stack = r.dict(past[0]).stack; size == 0 {
			size = r.dict(past[0]).requested
		}
	}
	if size == 0 {
		size = block.size
	}
	return request{address, size, stream, r.site(stack)}
}

// sound checks that a dict has those keys, and no value that makes no sense.
func sound(r *record, keys ...int) error {
	if r.bad != 0 {
		return fmt.Errorf("its %s is negative, overflows 64 bits or is of the wrong type", keyNames[r.bad])
	}
	for _, key := range keys {
		if !r.hasKey(key) {
			return fmt.Errorf("it has no %s", keyNames[key])
		}
	}
	return nil
}

func (r *snapshotReader) site(id uint32) uint32 {
	stack := *r.objects.at(id)
	if stack.kind != stackObject || stack.a == 0 {
		return 0
	}
	index := r.sites[stack]
	if index == 0 && len(r.sites) < maxSites {
		site := Site{Line: r.describe(stack.a)}
		if stack.b != 0 && stack.b != stack.a {
			site.Caller = r.describe(stack.b)
		}
		index = uint32(len(r.trace.Sites))
		r.trace.Sites = append(r.trace.Sites, site)
		r.sites[stack] = index
	}
	return index
}
