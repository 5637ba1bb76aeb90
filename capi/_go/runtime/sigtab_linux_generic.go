//go:build linux

// Go takes over, changes or unblocks the signals that have flags in this table.

package runtime

// glibc has two signals of its own. A setuid waits until every thread has taken the second.
const glibcCancel, glibcSetID = 32, 33

var sigtable = [_NSIG]sigTabT{
	// Its handler goes to core/faults.c, not to the kernel. build.sh looks for this name in the library.
	_SIGSEGV:    {flags: _SigPanic, name: "a fault in gpupolicy's guest runtime"},
	glibcCancel: {flags: _SigUnblock | _SigSetStack},
	glibcSetID:  {flags: _SigUnblock | _SigSetStack},
}
