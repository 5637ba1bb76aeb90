package wasmvm

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
)

func testLog() (*Log, *bytes.Buffer, *time.Time) {
	var lines bytes.Buffer
	now := time.Unix(0, 0)
	log := NewLog(hclog.New(&hclog.LoggerOptions{Output: &lines, Level: hclog.Info, DisableTime: true}))
	log.now = func() time.Time { return now }
	return log, &lines, &now
}

func TestLogKeepsToItsRate(t *testing.T) {
	log, lines, now := testLog()
	const seconds = 3600
	for range seconds {
		*now = now.Add(time.Second)
		for range 5 {
			log.write(hclog.Info, bytes.Repeat([]byte("x"), 2*maxLineBytes))
		}
	}
	const allowed = burstBytes + seconds*bytesPerSecond
	if lines.Len() > allowed || lines.Len() < allowed/2 {
		t.Errorf("an hour's flood wrote %d bytes, want nearly %d", lines.Len(), allowed)
	}
	if notices := strings.Count(lines.String(), "logs too much"); notices < 1 || notices > 20 {
		t.Errorf("%d notices in an hour", notices)
	}
}

func TestHiddenLinesCostNothing(t *testing.T) {
	log, lines, _ := testLog()
	for range 10_000 {
		log.write(hclog.Debug, []byte("hidden"))
	}
	log.write(hclog.Warn, []byte("shown\n[ERROR] forged\x1b[2J\n"))
	if want := "[WARN]  shown\uFFFD[ERROR] forged\uFFFD[2J\n"; lines.String() != want {
		t.Errorf("got %q, want %q", lines, want)
	}
}

func TestAnErrorLineIsLoggedWhenTheCallReturns(t *testing.T) {
	log, lines, _ := testLog()
	c := console{log: log}
	c.logLine(hclog.Error, []byte("first"))
	c.logLine(hclog.Error, []byte("second"))
	c.print([]byte("in "))
	c.print([]byte("pieces\nand more"))
	c.flush()
	c.flush()
	if want := "[ERROR] first\n[ERROR] second\n[INFO]  in pieces\n[INFO]  and more\n"; lines.String() != want {
		t.Errorf("got %q, want %q", lines, want)
	}
}
