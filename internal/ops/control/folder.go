package control

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
	"github.com/gpupolicy/gpupolicy/internal/ops/socket"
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
		if owner, err := socket.GuardedOwner(path, EnvFolder); err == nil && path == prefix+strconv.Itoa(owner) {
			folders = append(folders, path)
		}
	}
	return folders
}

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
	owner, err := socket.GuardedOwner(folder, EnvFolder)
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
