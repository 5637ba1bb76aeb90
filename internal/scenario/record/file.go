package record

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpupolicy/gpupolicy/internal/base/guest"
)

// Check says whether a recording could be written at path. It creates nothing.
func Check(path string) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		return fmt.Errorf("cannot record to %s: it is a folder: name a file in it, such as job.scenario.gz", path)
	case err == nil && !info.Mode().IsRegular():
		err = unix.Access(path, unix.W_OK)
	case err == nil || errors.Is(err, fs.ErrNotExist):
		if err = unix.Access(filepath.Dir(path), unix.W_OK|unix.X_OK); err != nil {
			err = fmt.Errorf("folder %s: %w", filepath.Dir(path), err)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot record to %s: %w", path, err)
	}
	return nil
}

// create opens a file that no other recording, running or finished, has written
// to: path itself if it is unused, else a name with the pid and the device in it.
func create(path string, device int) (*os.File, error) {
	if file, err := claim(path); file != nil || err != nil {
		return file, err
	}
	for try := 1; ; try++ {
		file, err := os.OpenFile(sibling(path, os.Getpid(), device, try), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if !errors.Is(err, fs.ErrExist) {
			return file, err
		}
	}
}

// claim returns nil and no error for a file that is taken.
func claim(path string) (*os.File, error) {
	// Without O_NONBLOCK, a named pipe with no reader would hang the first allocation.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|unix.O_NONBLOCK, 0o666)
	created := err == nil
	if errors.Is(err, fs.ErrExist) {
		if file, err = os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0); errors.Is(err, fs.ErrPermission) {
			return nil, nil
		}
	}
	if err != nil {
		return nil, err
	}
	// Whoever takes the lock gets an empty file. On a file system without locks, its creator gets it.
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil || (created && !errors.Is(err, unix.EWOULDBLOCK)) {
		if info, err := file.Stat(); err == nil && info.Size() == 0 && unix.SetNonblock(int(file.Fd()), false) == nil {
			return file, nil
		}
	}
	return nil, file.Close()
}

// An apartFile was opened in guest.Apart.
type apartFile struct{ file *os.File }

func (f apartFile) Write(data []byte) (int, error) {
	return guest.Get(func() (int, error) { return f.file.Write(data) })
}

func (f apartFile) Close() (err error) {
	guest.Apart(func() { err = f.file.Close() })
	return err
}

// sibling turns job.scenario.gz into job.PID.gpuN.scenario.gz.
func sibling(path string, pid, device, try int) string {
	stem := path
	if gzipped(stem) {
		stem = stem[:len(stem)-len(".gz")]
	}
	stem = strings.TrimSuffix(stem, filepath.Ext(stem))
	name := fmt.Sprintf("%s.%d.gpu%d", stem, pid, device)
	if try > 1 {
		name += fmt.Sprintf("-%d", try)
	}
	return name + path[len(stem):]
}

func gzipped(path string) bool { return strings.EqualFold(filepath.Ext(path), ".gz") }
