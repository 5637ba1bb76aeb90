package ipc

import (
	"bufio"
	"sync"
	"sync/atomic"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/ops/socket"
)

// A link is an importer's connection to one exporter. No caller waits for a write, since the exporter may be stopped.
type link struct {
	conn  socket.Conn
	users int           // guarded by the Importer's lock
	ended chan struct{} // closed once no more replies will come
	slow  atomic.Bool   // a wait has run out since the last reply

	mu      sync.Mutex
	waiting []chan<- reply
	written chan struct{} // closed once all that was queued is done
}

func dial(exporter name, user int) (*link, error) {
	conn, err := socket.Dial(exporter.address())
	if socket.NobodyListens(err) {
		return nil, invalid.Errorf("it has ended, or is on another machine or in another network namespace")
	}
	if err != nil {
		return nil, explain(err)
	}
	peer, err := conn.Peer()
	if err := checkUser(peer, err, user); err != nil {
		conn.Close()
		return nil, err
	}
	l := &link{conn: conn, ended: make(chan struct{}), written: make(chan struct{})}
	close(l.written)
	go l.read()
	return l, nil
}

func (l *link) read() {
	defer close(l.ended)
	defer l.conn.Close()
	for lines := bufio.NewReader(l.conn); ; {
		var answer reply
		if socket.Read(lines, longestReply, &answer) != nil {
			return
		}
		l.slow.Store(false)
		l.mu.Lock()
		if len(l.waiting) > 0 {
			l.waiting[0] <- answer
			l.waiting = l.waiting[1:]
		}
		l.mu.Unlock()
	}
}

// queue runs a write after those before it. It needs the lock. A failure shows as the end of the link.
func (l *link) queue(write func() error) {
	before, done := l.written, make(chan struct{})
	l.written = done
	go func() {
		defer close(done)
		<-before
		_ = write()
	}()
}

func (l *link) ask(r request) <-chan reply {
	answer := make(chan reply, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, answer)
	l.queue(func() error { return socket.Write(l.conn, r) })
	return answer
}

// hangUp lets the exporter read what was sent. It then closes its end, which ends read.
func (l *link) hangUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue(l.conn.CloseWrite)
}
