package sharing

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/ops/socket"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// serveMember carries one member's demands and orders, until it ends or sends nonsense.
// No wait has a deadline: a stopped member stays one, and holds up only its own goroutines.
func (s *server) serveMember(ctx context.Context, p *peer, wish Wish) {
	s.countMember(1)
	defer s.countMember(-1)
	box := newOutbox()
	member := s.arbiter.Join(p.identity(wish), func(device int, order alloc.Order) { box.put(update{Device: device, Order: &order}) })
	defer member.Leave()

	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { p.conn.Close() })
	helpers.Go(func() { sendOrders(ctx, p.conn, box) })
	helpers.Go(func() {
		if awaitDeath(ctx, int(p.Pid)) {
			hangUp()
		}
	})
	for {
		var u update
		err := socket.Read(p.in, maxUpdateBytes, &u)
		switch {
		case err != nil:
		case u.Demand == nil:
			box.put(update{Device: noDevice})
		case u.Device < 0 || u.Device >= wire.MaxCards:
			err = fmt.Errorf("there is no device %d", u.Device)
		default:
			err = member.Tell(u.Device, *u.Demand)
		}
		if err == nil {
			continue
		}
		if ctx.Err() == nil && !errors.Is(err, socket.ErrEnded) && !isHangUp(err) {
			s.Logger.Warn("a member is dropped", "pid", p.Pid, "name", member.Name, "cause", err)
		}
		return
	}
}

func sendOrders(ctx context.Context, conn socket.Conn, box *outbox) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-box.ready:
		}
		for _, u := range box.take() {
			if socket.Write(conn, u) != nil {
				return // the reader finds out too
			}
		}
	}
}

// awaitDeath reports whether a process ended before ctx did. Its socket does not show that while a forked child has a copy.
// It is false at once where the kernel cannot tell, as for a process in another container.
func awaitDeath(ctx context.Context, pid int) bool {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return errors.Is(err, unix.ESRCH)
	}
	file := os.NewFile(uintptr(fd), "pidfd")
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	raw, err := file.SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready > 0
	}) == nil
}
