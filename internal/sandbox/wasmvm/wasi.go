package wasmvm

import "encoding/binary"

// WASI preview 1, inert. All of it may be imported, because a language's runtime
// imports what it never calls, but nothing in it reaches beyond the Machine: the
// clock is a counter, sleep returns at once, and every run draws the same random bytes.

const wasiModule = "wasi_snapshot_preview1"

const (
	errnoSuccess      = 0
	errnoBadFile      = 8
	errnoInvalid      = 28
	errnoNotSupported = 52

	// clockStep is the nanoseconds that pass at each reading. Go's runtime needs a clock that moves.
	clockStep = 1000
)

var le = binary.LittleEndian

var wasiFunctions = map[string]importedFunction{
	"args_get":          answering("ii", errnoSuccess),
	"args_sizes_get":    {"ii", "i", (*Machine).noStrings},
	"environ_get":       answering("ii", errnoSuccess),
	"environ_sizes_get": {"ii", "i", (*Machine).noStrings},
	"clock_res_get":     {"ii", "i", (*Machine).clockResolution},
	"clock_time_get":    {"iIi", "i", (*Machine).clockTime},
	"poll_oneoff":       {"iiii", "i", (*Machine).poll},
	"random_get":        {"ii", "i", (*Machine).random},
	"fd_write":          {"iiii", "i", (*Machine).write},
	"sched_yield":       answering("", errnoSuccess),
	"proc_raise":        answering("i", errnoNotSupported),
	"proc_exit":         {"i", "", func(_ *Machine, stack []uint64) { stop("it exited with code %d", i32(stack[0])) }},

	"fd_advise":               noFile("iIIi"),
	"fd_allocate":             noFile("iII"),
	"fd_close":                noFile("i"),
	"fd_datasync":             noFile("i"),
	"fd_fdstat_get":           noFile("ii"),
	"fd_fdstat_set_flags":     noFile("ii"),
	"fd_fdstat_set_rights":    noFile("iII"),
	"fd_filestat_get":         noFile("ii"),
	"fd_filestat_set_size":    noFile("iI"),
	"fd_filestat_set_times":   noFile("iIIi"),
	"fd_pread":                noFile("iiiIi"),
	"fd_prestat_dir_name":     noFile("iii"),
	"fd_prestat_get":          noFile("ii"),
	"fd_pwrite":               noFile("iiiIi"),
	"fd_read":                 noFile("iiii"),
	"fd_readdir":              noFile("iiiIi"),
	"fd_renumber":             noFile("ii"),
	"fd_seek":                 noFile("iIii"),
	"fd_sync":                 noFile("i"),
	"fd_tell":                 noFile("ii"),
	"path_create_directory":   noFile("iii"),
	"path_filestat_get":       noFile("iiiii"),
	"path_filestat_set_times": noFile("iiiiIIi"),
	"path_link":               noFile("iiiiiii"),
	"path_open":               noFile("iiiiiIIii"),
	"path_readlink":           noFile("iiiiii"),
	"path_remove_directory":   noFile("iii"),
	"path_rename":             noFile("iiiiii"),
	"path_symlink":            noFile("iiiii"),
	"path_unlink_file":        noFile("iii"),
	"sock_accept":             noFile("iii"),
	"sock_recv":               noFile("iiiiii"),
	"sock_send":               noFile("iiiii"),
	"sock_shutdown":           noFile("ii"),
}

func answering(params string, errno uint64) importedFunction {
	return importedFunction{params, "i", func(_ *Machine, stack []uint64) { stack[0] = errno }}
}

func noFile(params string) importedFunction { return answering(params, errnoBadFile) }

func (m *Machine) noStrings(stack []uint64) {
	clear(m.view(stack[0], 4))
	clear(m.view(stack[1], 4))
	stack[0] = errnoSuccess
}

func (m *Machine) clockResolution(stack []uint64) {
	le.PutUint64(m.view(stack[1], 8), clockStep)
	stack[0] = errnoSuccess
}

func (m *Machine) clockTime(stack []uint64) {
	m.clock += clockStep
	le.PutUint64(m.view(stack[2], 8), m.clock)
	stack[0] = errnoSuccess
}

// poll has every timer expire, by moving the clock, and every wait for a file fail.
func (m *Machine) poll(stack []uint64) {
	const (
		subscriptionBytes, eventBytes = 48, 32
		kindClock, absoluteTime       = 0, 1
	)
	count := i32(stack[2])
	if count == 0 {
		stack[0] = errnoInvalid
		return
	}
	subscriptions, events := m.view(stack[0], count*subscriptionBytes), m.view(stack[1], count*eventBytes)
	start := m.clock
	for i := range count {
		subscription, event := subscriptions[i*subscriptionBytes:], [eventBytes]byte{}
		copy(event[:8], subscription) // the guest's own tag
		switch event[10] = subscription[8]; {
		case event[10] != kindClock:
			event[8] = errnoBadFile
		case subscription[40]&absoluteTime != 0:
			m.clock = max(m.clock, le.Uint64(subscription[24:]))
		default:
			m.clock = max(m.clock, start+le.Uint64(subscription[24:]))
		}
		copy(events[i*eventBytes:], event[:])
	}
	le.PutUint32(m.view(stack[3], 4), uint32(count))
	stack[0] = errnoSuccess
}

func (m *Machine) random(stack []uint64) {
	_, _ = m.entropy.Read(m.view(stack[0], i32(stack[1]))) // never fails
	stack[0] = errnoSuccess
}

func (m *Machine) write(stack []uint64) {
	const stdout, stderr, vectorBytes = 1, 2, 8
	if file := i32(stack[0]); file != stdout && file != stderr {
		stack[0] = errnoBadFile
		return
	}
	var written uint32
	for vectors := m.view(stack[1], i32(stack[2])*vectorBytes); len(vectors) > 0; vectors = vectors[vectorBytes:] {
		text := m.view(uint64(le.Uint32(vectors)), uint64(le.Uint32(vectors[4:])))
		m.print(text)
		written += uint32(len(text))
	}
	le.PutUint32(m.view(stack[3], 4), written)
	stack[0] = errnoSuccess
}
