// Package socket is what the control socket and the arbiter's have in common: Unix
// sockets in a guarded folder, a peer's credentials, and lines of JSON.
package socket

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
)

// GuardedOwner is the user id that owns a folder in which nobody else can place a socket.
// An error names the variable that moves the folder.
func GuardedOwner(folder, variable string) (int, error) {
	info, err := os.Lstat(folder)
	switch {
	case err != nil:
		return 0, err
	case !info.IsDir():
		return 0, fmt.Errorf("%s is not a folder (a link does not count): set %s to one", folder, variable)
	case info.Mode().Perm()&0o022 != 0:
		return 0, fmt.Errorf("other users can write to %s: run chmod 700 on it, or set %s to a folder of your own", folder, variable)
	}
	return Owner(info), nil
}

// Owner is a file's user id.
func Owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// A Conn is one end of a connection. Close ends the calls that wait.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
	SetDeadline(time.Time) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
	// Peer asks the kernel who is at the other end.
	Peer() (*unix.Ucred, error)
}

// A Listener is a socket that takes connections. Close ends an Accept that waits.
type Listener interface {
	Accept() (Conn, error)
	Close() error
}

// Listen makes a socket that only its maker removes.
func Listen(path string) (Listener, error) {
	if guest.Active() {
		return listenApart(path)
	}
	listener, err := withAddress(path, func(address *net.UnixAddr) (*net.UnixListener, error) { return net.ListenUnix("unix", address) })
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // its address may have gone through a descriptor that is closed by then
	return netListener{listener}, nil
}

// Dial connects to a socket.
func Dial(path string) (Conn, error) {
	if guest.Active() {
		return dialApart(path)
	}
	return netConnOf(withAddress(path, func(address *net.UnixAddr) (*net.UnixConn, error) { return net.DialUnix("unix", nil, address) }))
}

// NobodyListens reports whether Dial failed because the socket is missing or stale.
func NobodyListens(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist)
}

// withAddress calls use with an address for path, which may be longer than the
// 107 bytes that a socket's address can hold.
func withAddress[T any](path string, use func(*net.UnixAddr) (T, error)) (T, error) {
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		folder, err := os.Open(filepath.Dir(path))
		if err != nil {
			var none T
			return none, err
		}
		defer folder.Close()
		path = fmt.Sprintf("/proc/thread-self/fd/%d/%s", folder.Fd(), filepath.Base(path))
	}
	return use(&net.UnixAddr{Net: "unix", Name: path})
}

type netListener struct{ *net.UnixListener }

func (l netListener) Accept() (Conn, error) { return netConnOf(l.AcceptUnix()) }

type netConn struct{ *net.UnixConn }

func netConnOf(conn *net.UnixConn, err error) (Conn, error) {
	if err != nil {
		return nil, err
	}
	return netConn{conn}, nil
}

func (c netConn) Peer() (*unix.Ucred, error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	return peer, errors.Join(controlErr, err)
}

// ErrEnded is Read's answer once the peer has hung up.
var ErrEnded = errors.New("the connection ended before the message did")

// Read decodes one line of at most limit bytes.
func Read(r *bufio.Reader, limit int, message any) error {
	var line []byte
	for {
		part, err := r.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case len(line) > limit:
			return fmt.Errorf("the message is longer than the limit of %d bytes", limit)
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case errors.Is(err, io.EOF):
			return ErrEnded
		case err != nil:
			return err
		}
		if err := json.Unmarshal(line, message); err != nil {
			return fmt.Errorf("the message is not gpupolicy's: %w", err)
		}
		return nil
	}
}

// Write sends one line.
func Write(w io.Writer, message any) error { return json.NewEncoder(w).Encode(message) }
