package sharing

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/socket"
)

// ErrNoArbiter means that nobody listens in the folder.
var ErrNoArbiter = errors.New("no arbiter is running")

// A session is a connection whose request the arbiter has granted.
type session struct {
	conn socket.Conn
	in   *bufio.Reader
}

func dial(folder string) (socket.Conn, error) {
	owner, err := ownerOf(folder)
	var conn socket.Conn
	if err == nil {
		conn, err = socket.Dial(filepath.Join(folder, socketFile))
	}
	switch {
	case socket.NobodyListens(err):
		return nil, fmt.Errorf("%w in %s", ErrNoArbiter, folder)
	case errors.Is(err, fs.ErrPermission):
		return nil, invalid.Errorf("the arbiter in %s is closed to you: its operator can open it to a group with `gpupolicy arbiter --group`", folder)
	case err != nil:
		return nil, invalid.Input(err)
	}
	peer, err := conn.Peer()
	if err == nil && int(peer.Uid) != owner {
		err = fmt.Errorf("the socket in %s is served by user %d, not by the folder's owner", folder, peer.Uid)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// open makes one request. Unless it fails, the caller must close the session.
func open(ctx context.Context, folder string, req request) (*session, reply, error) {
	conn, err := dial(folder)
	if err != nil {
		return nil, reply{}, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	s := &session{conn, bufio.NewReader(conn)}
	answer, err := s.converse(req)
	if err != nil {
		conn.Close()
		return nil, answer, errors.Join(ctx.Err(), err)
	}
	return s, answer, nil
}

// converse waits for the greeting first, so that a stopped arbiter finds no stale request once it continues.
func (s *session) converse(req request) (reply, error) {
	if _, err := s.await(answerTime); err != nil {
		return reply{}, err
	}
	req.Version, req.ModuleBytes = version, int64(len(req.module))
	if socket.Write(s.conn, req) == nil && len(req.module) > 0 {
		_, _ = s.conn.Write(req.module) // if sending fails, the reply says why
	}
	patience := answerTime
	if req.Op == opSwap {
		patience = swapTime
	}
	answer, err := s.await(patience)
	return answer, errors.Join(err, s.conn.SetDeadline(time.Time{}))
}

func (s *session) await(patience time.Duration) (answer reply, err error) {
	err = errors.Join(s.conn.SetDeadline(time.Now().Add(patience)), socket.Read(s.in, maxReplyBytes, &answer))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = noAnswer(patience)
	case err != nil:
	case answer.Version != version:
		err = invalid.Input(otherRelease(answer.Version, version, answer.Command))
	case answer.Error != "" && answer.BadInput:
		err = invalid.Errorf("%s", units.Plain(answer.Error))
	case answer.Error != "":
		err = errors.New(units.Plain(answer.Error))
	}
	return answer, err
}

func otherRelease(arbiters, members int, command string) error {
	return fmt.Errorf("the arbiter is of another release of gpupolicy (its protocol is %d, and this one's %d): use its release, %s, or set %s to another folder",
		arbiters, members, units.Plain(command), EnvFolder)
}

func call(ctx context.Context, folder string, req request) (Report, error) {
	s, answer, err := open(ctx, folder, req)
	if err != nil {
		return Report{}, err
	}
	if s.conn.Close(); answer.Report == nil {
		return Report{}, errors.New("the arbiter's reply has no report")
	}
	return *answer.Report, nil
}

// Status asks for the state of a folder's arbiter.
func Status(ctx context.Context, folder string) (Report, error) {
	return call(ctx, folder, request{Op: opStatus})
}

// glanceTime is as long as a listing waits for a stopped pool.
const glanceTime = 3 * time.Second

// Glance is Status for a listing, which must not wait long. With no arbiter, both results are nil.
func Glance(ctx context.Context, folder string) (*Report, error) {
	ctx, cancel := context.WithTimeout(ctx, glanceTime)
	defer cancel()
	report, err := Status(ctx, folder)
	switch {
	case err == nil:
		return &report, nil
	case errors.Is(err, ErrNoArbiter), errors.Is(err, socket.ErrEnded), isHangUp(err): // one that hangs up was just leaving
		return nil, nil
	case errors.Is(err, context.DeadlineExceeded):
		err = noAnswer(glanceTime)
	}
	return nil, err
}

func noAnswer(patience time.Duration) error {
	return fmt.Errorf("the arbiter gave no answer within %v: it may be stopped", patience)
}

// Swap puts module in charge, or with none the arbiter's own shipped policy of that name.
func Swap(ctx context.Context, folder, policy string, module []byte, set map[string]string) (Report, error) {
	return call(ctx, folder, request{Op: opSwap, Policy: policy, Set: set, module: module})
}

// Check says why a program could not join, on any of the cards, or is nil. It starts no arbiter.
func Check(ctx context.Context, folder string, wish Wish, cards []Card) error {
	_, err := call(ctx, folder, request{Op: opCheck, Wish: wish, Cards: cards})
	if !errors.Is(err, ErrNoArbiter) {
		return err
	}
	if cause := claimFolder(folder); cause != nil {
		return invalid.Errorf("%v, and none can be started there: %v", err, cause)
	}
	return refusalOnAll(nil, wish, cards)
}
