package sharing

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/gpu/hostmem"
	"github.com/gpupolicy/gpupolicy/internal/ops/arbiter"
	"github.com/gpupolicy/gpupolicy/internal/ops/socket"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wire"
)

// Options say how an arbiter is served.
type Options struct {
	Folder string
	Policy Choice
	Caps   arbiter.Caps
	// Group opens the folder and the socket to the users of that group id. Nil keeps them closed.
	Group *int
	// OnDemand makes it give way to any other arbiter, and leave once it has no members.
	OnDemand bool
	Logger   hclog.Logger
	// Listening is called once members can join, and may be nil.
	Listening func()
}

const (
	maxPeers = 2 * wire.MaxMembers // further ones wait
	// An arbiter on demand waits so long for its first member, and for another after its last.
	firstLinger, linger = 10 * time.Second, time.Second
)

type server struct {
	Options
	arbiter *arbiter.Arbiter
	command string
	end     context.CancelFunc

	swapping sync.Mutex // so that one module is in memory at a time

	mu      sync.Mutex // guards what follows
	loaded  loaded
	swaps   uint64
	members int
	leaving *time.Timer // nil unless OnDemand
}

// Serve runs an arbiter until ctx ends, or one on demand is no longer needed.
func Serve(ctx context.Context, options Options) error {
	if err := claimFolder(options.Folder); err != nil {
		return invalid.Input(err)
	}
	s := &server{Options: options}
	s.command, _ = os.Executable() // only for a message
	var lock *os.File
	var err error
	if s.OnDemand { // many may start at once, and only the first should load a policy
		if lock, err = lockFolder(s.Folder); errors.Is(err, errServed) {
			return nil
		} else if err != nil {
			return err
		}
		defer lock.Close()
	}
	if err := s.startArbiter(); err != nil {
		return err
	}
	defer func() { _ = s.loaded.policy.Close() }() // the process ends
	defer s.arbiter.Close()
	if !s.OnDemand {
		if lock, err = takeOver(ctx, s.Folder); err != nil {
			return err
		}
		defer lock.Close()
	}
	return s.listen(ctx)
}

func (s *server) startArbiter() error {
	host, err := hostmem.Read()
	if err != nil {
		return err
	}
	if s.loaded, err = load(s.Policy, s.Logger); err != nil {
		return err
	}
	s.arbiter, err = arbiter.New(arbiter.Options{
		Policy: s.loaded.policy, Clock: alloc.SystemClock{}, HostTotal: host.Total, Caps: s.Caps, Logger: s.Logger,
	})
	return err
}

// takeOver locks the folder, in place of an arbiter that a member started.
func takeOver(ctx context.Context, folder string) (*os.File, error) {
	for end := time.Now().Add(startTime); ; time.Sleep(5 * time.Millisecond) {
		lock, err := lockFolder(folder)
		if !errors.Is(err, errServed) {
			return lock, err
		}
		if _, err = call(ctx, folder, request{Op: opRetire}); errors.Is(err, invalid.Err) || ctx.Err() != nil {
			return nil, err
		}
		if time.Now().After(end) {
			return nil, errors.Join(fmt.Errorf("another arbiter has %s, and does not give it up", folder), err)
		}
	}
}

func (s *server) listen(ctx context.Context) error {
	path := filepath.Join(s.Folder, socketFile)
	_ = os.Remove(path) // a dead arbiter's, if it is there; else Listen says what is wrong
	listener, err := socket.Listen(path)
	if err != nil {
		return err
	}
	defer listener.Close()
	defer os.Remove(path)
	if err := s.setModes(path); err != nil {
		return err
	}
	ctx, s.end = context.WithCancel(ctx)
	defer s.end()
	context.AfterFunc(ctx, func() { listener.Close() })
	if s.OnDemand {
		s.leaving = time.AfterFunc(firstLinger, s.end)
	}
	if s.Listening != nil {
		s.Listening()
	}
	s.accept(ctx, listener)
	return nil
}

func (s *server) setModes(path string) error {
	if s.Group == nil {
		return os.Chmod(path, 0o600)
	}
	err := errors.Join(os.Chown(path, -1, *s.Group), os.Chmod(path, 0o660))
	if err == nil {
		err = errors.Join(os.Chown(s.Folder, -1, *s.Group), os.Chmod(s.Folder, 0o750))
	}
	if err != nil {
		return invalid.Errorf("cannot open %s to group %d, which this user must be in: %v", s.Folder, *s.Group, err)
	}
	return nil
}

func (s *server) accept(ctx context.Context, listener socket.Listener) {
	var workers sync.WaitGroup
	defer workers.Wait()
	peers := make(chan struct{}, maxPeers)
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			select { // the process may be out of descriptors: do not spin
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
			continue
		}
		peers <- struct{}{}
		workers.Go(func() {
			s.serve(ctx, conn)
			<-peers
		})
	}
}

// countMember notes one that has joined, or with -1 left.
func (s *server) countMember(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members += change; s.leaving == nil {
		return
	}
	if s.leaving.Stop(); s.members == 0 {
		s.leaving.Reset(linger)
	}
}
