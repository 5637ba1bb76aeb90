package launch

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

// CheckDriver fails if the command would find a GPU, but no pool could run on any. It
// would otherwise learn that at its first allocation, as an error in its framework's words.
// Whatever else is wrong with the driver is left for the command to find.
func CheckDriver() error {
	defer keepFromCommand(descriptors())
	if !cudriver.SeesDevices() {
		return nil
	}
	count, err := cudriver.DeviceCount()
	if errors.Is(err, cudriver.ErrOldDriver) {
		return err
	}
	var unfit error
	for ordinal := range count {
		device, err := cudriver.FindDevice(ordinal)
		if err != nil || device.VirtualMemory {
			return nil //nolint:nilerr // a card that does not answer may yet work
		}
		unfit = errors.Join(unfit, fmt.Errorf("gpu %d, %s, does not support virtual memory management, which a pool needs", ordinal, device.Name))
	}
	return unfit
}

// descriptors gives what each open descriptor names.
func descriptors() map[int]string {
	const folder = "/proc/self/fd/"
	open := map[int]string{}
	entries, _ := os.ReadDir(folder) // the driver needs /proc too
	for _, entry := range entries {
		target, unread := os.Readlink(folder + entry.Name())
		if fd, err := strconv.Atoi(entry.Name()); err == nil && unread == nil {
			open[fd] = target
		}
	}
	return open
}

// keepFromCommand has the descriptors that the driver has opened end with this program.
func keepFromCommand(before map[int]string) {
	for fd, target := range descriptors() {
		if before[fd] != target {
			syscall.CloseOnExec(fd)
		}
	}
}
