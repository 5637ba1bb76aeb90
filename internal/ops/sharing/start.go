package sharing

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

// A member starts an arbiter in two steps, so that it ends up as nobody's child: the
// member runs the command with DetachFlag, and that starts it again with OnDemandFlag.
const (
	DetachFlag   = "detach"
	OnDemandFlag = "on-demand"
)

// EnvCommand names the variable that has the path of the gpupolicy command. Without it, PATH is searched.
const EnvCommand = "GPUPOLICY_COMMAND"

func arbiterCommand(path, folder, flag string) *exec.Cmd {
	command := exec.Command(path, "arbiter", "--dir", folder, "--"+flag)
	command.Dir, command.Env = "/", []string{}
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "TZ", settings.EnvLog} {
		if value, set := os.LookupEnv(name); set {
			command.Env = append(command.Env, name+"="+value)
		}
	}
	return command
}

func startArbiter(folder string) error {
	if err := claimFolder(folder); err != nil {
		return err
	}
	var err error
	guest.Apart(func() {
		command := arbiterCommand(cmp.Or(os.Getenv(EnvCommand), "gpupolicy"), folder, DetachFlag)
		if err = command.Start(); err == nil {
			// The program may reap it first, or ignore its children. Whether an arbiter comes is what counts.
			_ = command.Wait()
		}
	})
	if err != nil {
		return fmt.Errorf("cannot start one: %w", err)
	}
	return nil
}

// Detach starts an arbiter that has no parent, terminal or descriptor of this process's, and returns at once.
func Detach(folder string) error {
	if err := claimFolder(folder); err != nil {
		return err
	}
	inherited, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range inherited {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(folder, logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command := arbiterCommand(self, folder, OnDemandFlag)
	command.Stderr, command.SysProcAttr = log, &syscall.SysProcAttr{Setsid: true}
	return command.Start()
}

func isHangUp(err error) bool {
	return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
