package socket

import (
	"errors"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
)

// An apartSocket is a Conn or a Listener in a guest's own table of descriptors, which
// package net cannot reach. A call that waits takes a thread, and keeps the deadline that it began with.
type apartSocket struct {
	fd              int
	using           sync.RWMutex // read-locked by each call, so that Close frees the number last
	closed          atomic.Bool
	readBy, writeBy atomic.Pointer[time.Time]
}

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

func openApart(path string, prepare func(fd int, address unix.Sockaddr) error) (*apartSocket, error) {
	return guest.Get(func() (*apartSocket, error) {
		return withAddress(path, func(address *net.UnixAddr) (*apartSocket, error) {
			fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
			if err == nil {
				if err = prepare(fd, &unix.SockaddrUnix{Name: address.Name}); err == nil {
					return &apartSocket{fd: fd}, nil
				}
				unix.Close(fd)
			}
			return nil, &os.PathError{Op: "socket", Path: path, Err: err}
		})
	})
}

func listenApart(path string) (Listener, error) {
	s, err := openApart(path, func(fd int, address unix.Sockaddr) error {
		if err := unix.Bind(fd, address); err != nil {
			return err
		}
		return unix.Listen(fd, unix.SOMAXCONN)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func dialApart(path string) (Conn, error) {
	s, err := openApart(path, unix.Connect)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// use makes a call, again and again for as long as it says that the socket is not ready for events.
func (s *apartSocket) use(events int16, deadline *time.Time, call func() error) (err error) {
	guest.Apart(func() {
		s.using.RLock()
		defer s.using.RUnlock()
		for !s.closed.Load() {
			timeout := int64(-1)
			if deadline != nil && !deadline.IsZero() {
				left := time.Until(*deadline)
				if left <= 0 {
					err = os.ErrDeadlineExceeded
					return
				}
				timeout = min(left.Milliseconds()+1, math.MaxInt32)
			}
			if err = call(); !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
				return
			}
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: events}}, int(timeout)) // the call tells what is wrong
		}
		err = net.ErrClosed
	})
	return err
}

func (s *apartSocket) Accept() (conn Conn, err error) {
	err = s.use(unix.POLLIN, nil, func() error {
		fd, _, err := unix.Accept4(s.fd, socketFlags)
		if err == nil {
			conn = &apartSocket{fd: fd}
		}
		return err
	})
	return conn, err
}

func (s *apartSocket) Read(into []byte) (got int, err error) {
	err = s.use(unix.POLLIN, s.readBy.Load(), func() (err error) {
		if got, err = unix.Read(s.fd, into); got == 0 && len(into) > 0 {
			return io.EOF
		}
		return err
	})
	return max(got, 0), err
}

func (s *apartSocket) Write(data []byte) (sent int, err error) {
	err = s.use(unix.POLLOUT, s.writeBy.Load(), func() error {
		for sent < len(data) {
			more, err := unix.SendmsgN(s.fd, data[sent:], nil, nil, unix.MSG_NOSIGNAL)
			if err != nil {
				return err
			}
			sent += more
		}
		return nil
	})
	return sent, err
}

func (s *apartSocket) Peer() (peer *unix.Ucred, err error) {
	err = s.use(0, nil, func() (err error) {
		peer, err = unix.GetsockoptUcred(s.fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	return peer, err
}

func (s *apartSocket) CloseWrite() error {
	return s.use(0, nil, func() error { return unix.Shutdown(s.fd, unix.SHUT_WR) })
}

func (s *apartSocket) Close() (err error) {
	if s.closed.Swap(true) {
		return net.ErrClosed
	}
	guest.Apart(func() {
		_ = unix.Shutdown(s.fd, unix.SHUT_RDWR) // only to wake the calls that wait
		s.using.Lock()
		defer s.using.Unlock()
		err = unix.Close(s.fd)
	})
	return err
}

func (s *apartSocket) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *apartSocket) SetReadDeadline(t time.Time) error {
	s.readBy.Store(&t)
	return nil
}

func (s *apartSocket) SetWriteDeadline(t time.Time) error {
	s.writeBy.Store(&t)
	return nil
}
