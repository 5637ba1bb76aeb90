package sharing

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/ops/socket"
)

// EnvFolder names the variable that moves the arbiter's folder.
const EnvFolder = "GPUPOLICY_SHARE_DIR"

// The files in that folder.
const (
	socketFile = "arbiter.sock"
	lockFile   = "arbiter.lock"
	logFile    = "arbiter.log"
)

// Folder is where this process's arbiter listens.
func Folder() string { return FolderNamed(os.Getenv(EnvFolder)) }

// FolderNamed is a path made absolute, or for none the user's own folder. A word such as "off" is
// returned as it is, so that it is refused where it is used.
func FolderNamed(path string) string {
	if path == "" {
		return ownFolder()
	}
	if absolute, err := filepath.Abs(path); err == nil && refuseSwitch(path) == nil {
		return absolute
	}
	return path
}

// ownFolder ignores TMPDIR and XDG_RUNTIME_DIR, on which one user's jobs rarely agree.
func ownFolder() string { return "/tmp/gpupolicy-share-" + strconv.Itoa(os.Geteuid()) }

func refuseSwitch(folder string) error {
	if _, isSwitch := units.ParseSwitch(folder); isSwitch {
		return invalid.Errorf("%s: %.64q is not a path: name a folder", EnvFolder, folder)
	}
	return nil
}

// ownerOf is the user whose arbiter a folder may hold. Anyone can make the default folder of another.
func ownerOf(folder string) (int, error) {
	if err := refuseSwitch(folder); err != nil {
		return 0, err
	}
	owner, err := socket.GuardedOwner(folder, EnvFolder)
	if err == nil && folder == ownFolder() && owner != os.Geteuid() {
		err = fmt.Errorf("%s belongs to user %d: set %s to a folder of your own", folder, owner, EnvFolder)
	}
	return owner, err
}

// claimFolder makes sure that an arbiter of this user's may listen in a folder.
func claimFolder(folder string) error {
	if err := refuseSwitch(folder); err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	owner, err := ownerOf(folder)
	if err == nil && owner != os.Geteuid() {
		err = fmt.Errorf("%s belongs to user %d, and only that user can run an arbiter there", folder, owner)
	}
	return err
}

var errServed = errors.New("an arbiter serves that folder already")

// lockFolder elects the folder's one arbiter, until the file is closed or the process dies.
func lockFolder(folder string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(folder, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err == nil {
		return file, nil
	}
	file.Close()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return nil, errServed
	}
	return nil, fmt.Errorf("locking %s: %w", file.Name(), err)
}

// isLocked reports whether some arbiter has the folder, which may not be listening yet.
func isLocked(folder string) (locked bool) {
	guest.Apart(func() {
		file, err := os.Open(filepath.Join(folder, lockFile))
		if err != nil {
			return
		}
		defer file.Close()
		lock := unix.Flock_t{Type: unix.F_RDLCK}
		locked = unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
	})
	return locked
}
