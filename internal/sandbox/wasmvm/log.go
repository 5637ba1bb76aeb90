package wasmvm

import (
	"bytes"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

const (
	maxLineBytes = 1 << 10
	// lineOverhead is added to each line's length, for the time, level and name that the logger adds.
	lineOverhead = 100
	// A policy may log burstBytes at once, and earns them back at bytesPerSecond.
	burstBytes     = 128 << 10
	bytesPerSecond = 256
	// maxOutputBytes is what is kept of one call's standard output and error.
	maxOutputBytes = 8 << 10
)

// A Log passes on the lines of all a policy's instances, up to a rate.
type Log struct {
	logger hclog.Logger
	now    func() time.Time

	mu       sync.Mutex
	spent    float64 // of burstBytes, as of last
	last     time.Time
	dropping bool // until half the burst is earned back, so that the notice is rare too
}

// NewLog makes a Log that writes to logger.
func NewLog(logger hclog.Logger) *Log { return &Log{logger: logger, now: time.Now} }

func (l *Log) write(level hclog.Level, line []byte) {
	if level < l.logger.GetLevel() {
		return
	}
	line = line[:min(len(line), maxLineBytes)]
	switch admitted, first := l.admit(len(line) + lineOverhead); {
	case admitted:
		l.logger.Log(level, units.Plain(strings.ReplaceAll(strings.TrimRight(string(line), "\r\n"), "\t", " ")))
	case first:
		l.logger.Log(max(level, hclog.Warn), "the policy logs too much: its lines are dropped for the next few minutes")
	}
}

func (l *Log) admit(size int) (admitted, firstDropped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	l.spent, l.last = max(l.spent-now.Sub(l.last).Seconds()*bytesPerSecond, 0), now
	if l.dropping && l.spent > burstBytes/2 {
		return false, false
	}
	if l.dropping = l.spent+float64(size) > burstBytes; l.dropping {
		return false, true
	}
	l.spent += float64(size)
	return true, false
}

// A console holds back what a call prints until the call ends: if it
// ends in a trap, that is the trap's message, and is reported once, with it.
type console struct {
	log       *Log
	output    []byte
	lastError []byte // the last line logged at error level: how a guest with no standard error tells of a panic
}

func (c *console) print(text []byte) {
	if bytes.HasPrefix(text, []byte("panic: ")) || bytes.HasPrefix(text, []byte("fatal error: ")) {
		c.flush() // a Go guest's panic message starts here
	}
	c.output = append(c.output, text[:min(len(text), maxOutputBytes-len(c.output))]...)
}

func (c *console) logLine(level hclog.Level, line []byte) {
	c.flushError()
	if level == hclog.Error {
		c.lastError = append(c.lastError, line[:min(len(line), maxLineBytes)]...)
		return
	}
	c.log.write(level, line)
}

func (c *console) flushError() {
	if len(c.lastError) > 0 {
		c.log.write(hclog.Error, c.lastError)
		c.lastError = c.lastError[:0]
	}
}

func (c *console) flush() {
	c.flushError()
	for line := range bytes.Lines(c.output) {
		c.log.write(hclog.Info, line)
	}
	c.output = c.output[:0]
}

func (c *console) takeLastWords() string {
	if len(c.output) > 0 {
		c.flushError()
		return string(c.output)
	}
	return string(c.lastError)
}
