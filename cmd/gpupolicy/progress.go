package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

const (
	progressDelay  = 400 * time.Millisecond // quick work shows none
	progressPeriod = 100 * time.Millisecond
	progressWidth  = 20
	eraseLine      = "\r\x1b[K"
)

// progress is one line on a terminal that says how far long work has come. A nil one is silent.
type progress struct {
	out io.Writer
	now func() time.Time

	mu    sync.Mutex
	due   time.Time
	shown bool
}

func newProgress(cmd *cobra.Command) *progress {
	if !isTerminal(cmd.ErrOrStderr()) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &progress{out: cmd.ErrOrStderr(), now: time.Now, due: time.Now().Add(progressDelay)}
}

// task returns the function that one piece of work reports to.
func (p *progress) task(label string) func(done, total int64) {
	if p == nil {
		return nil
	}
	return func(done, total int64) { p.show(label, done, total) }
}

// show takes a total of zero for bytes of an input whose size is unknown.
func (p *progress) show(label string, done, total int64) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	if now.Before(p.due) {
		return
	}
	p.due, p.shown = now.Add(progressPeriod), true
	amount := units.Size(uint64(done))
	if total > 0 {
		done = min(done, total)
		filled := int(done * progressWidth / total)
		amount = fmt.Sprintf("[%s%s] %d%%", strings.Repeat("#", filled), strings.Repeat(".", progressWidth-filled), done*100/total)
	}
	fmt.Fprintf(p.out, "%s%.30s %s", eraseLine, units.Plain(label), amount)
}

// clear makes way for other output.
func (p *progress) clear() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shown {
		p.shown = false
		fmt.Fprint(p.out, eraseLine)
	}
}
