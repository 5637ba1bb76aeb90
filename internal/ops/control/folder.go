package control

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

// EnvFolder names the variable that moves the sockets' folder.
const EnvFolder = "GPUPOLICY_CONTROL_DIR"

// folderPrefix ignores TMPDIR and XDG_RUNTIME_DIR: a job under a scheduler and
// its owner's shell rarely agree on them.
const folderPrefix = "/tmp/gpupolicy-"

// Folder is where this user's pools listen. A word such as "off" is returned as
// it is, so that Listen and List refuse it.
func Folder() string {
	path := os.Getenv(EnvFolder)
	if path == "" {
		return folderPrefix + strconv.Itoa(os.Geteuid())
	}
	if absolute, err := filepath.Abs(path); err == nil && refuseSwitch(path) == nil {
		return absolute
	}
	return path
}

// refuseSwitch keeps a word for yes or no from becoming a folder's name.
func refuseSwitch(folder string) error {
	if _, isSwitch := units.ParseSwitch(folder); isSwitch {
		return invalid.Errorf("%s: %.64q is not a path: name a folder, or use %s to turn the socket on or off", EnvFolder, folder, settings.EnvControl)
	}
	return nil
}

// Folders is where this user may look for pools: for root, every user's folder.
func Folders() []string {
	if os.Getenv(EnvFolder) != "" || os.Geteuid() != 0 {
		return []string{Folder()}
	}
	return usersFolders(folderPrefix)
}

// usersFolders leaves out a folder that is not private to the user in its name,
// since anyone may create such a name.
func usersFolders(prefix string) []string {
	var folders []string
	matches, _ := filepath.Glob(prefix + "[0-9]*") // fails only on a bad pattern
	for _, path := range matches {
		if owner, err := privateOwner(path); err == nil && path == prefix+strconv.Itoa(owner) {
			folders = append(folders, path)
		}
	}
	return folders
}

// privateOwner is the user id that owns a folder in which nobody else can place a socket.
func privateOwner(folder string) (int, error) {
	info, err := os.Lstat(folder)
	switch {
	case err != nil:
		return 0, err
	case !info.IsDir():
		return 0, fmt.Errorf("%s is not a folder (a link does not count): set %s to one", folder, EnvFolder)
	case info.Mode().Perm()&0o022 != 0:
		return 0, fmt.Errorf("other users can write to %s: run chmod 700 on it, or set %s to a folder of your own", folder, EnvFolder)
	}
	return ownerOf(info), nil
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func notYours(folder string, owner int) error {
	return fmt.Errorf("%s belongs to user %d: set %s to a folder of your own", folder, owner, EnvFolder)
}

var socketPattern = regexp.MustCompile(`^([1-9][0-9]{0,8})(?:-([1-9][0-9]{0,8}))?\.sock$`)

func socketName(pid, pool int) string {
	if pool == 1 {
		return fmt.Sprintf("%d.sock", pid)
	}
	return fmt.Sprintf("%d-%d.sock", pid, pool)
}

// scan lists a folder's sockets, dead or alive.
func scan(folder string) ([]Endpoint, error) {
	if err := refuseSwitch(folder); err != nil {
		return nil, err
	}
	owner, err := privateOwner(folder)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !mayControl(os.Geteuid(), owner):
		return nil, notYours(folder, owner)
	}
	entries, err := os.ReadDir(folder)
	var endpoints []Endpoint
	for _, entry := range entries {
		parts := socketPattern.FindStringSubmatch(entry.Name())
		if parts == nil || entry.Type() != fs.ModeSocket {
			continue
		}
		pid, _ := strconv.Atoi(parts[1])
		pool, _ := strconv.Atoi(parts[2])
		endpoints = append(endpoints, Endpoint{PID: pid, Pool: max(pool, 1), path: filepath.Join(folder, entry.Name()), owner: owner})
	}
	return endpoints, err
}

// mayControl admits the pool's own user, and root, who could attach a debugger anyway.
func mayControl(user, owner int) bool { return user == owner || user == 0 }

// bindGrace is how old a socket must be to count as stale. Between bind and listen,
// a live process's socket refuses connections just as a dead one does.
const bindGrace = time.Minute

// removeIfStale removes a socket that nobody listens on.
func (e Endpoint) removeIfStale() {
	info, err := os.Lstat(e.path)
	if err == nil && e.owner == os.Geteuid() && (!processExists(e.PID) || time.Since(info.ModTime()) > bindGrace) {
		_ = os.Remove(e.path) // another sweep may have come first
	}
}

func processExists(pid int) bool { return !errors.Is(unix.Kill(pid, 0), unix.ESRCH) }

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
		path = fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(path))
	}
	return use(&net.UnixAddr{Net: "unix", Name: path})
}

// peerOf asks the kernel who is at the other end.
func peerOf(conn *net.UnixConn) (*unix.Ucred, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	return peer, errors.Join(controlErr, err)
}
