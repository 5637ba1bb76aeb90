// Package wasmcache keeps folders of compiled code on disk, each whole or not at all.
//
// wazero's own cache checks a CRC of the machine code, but trusts the function offsets
// and counts around it: one flipped bit there is a wild jump or a 32 GiB allocation.
// So each module gets a folder of its own, which is filled under another name, sealed
// with a list of every file's length and checksum, renamed, and checked before each use.
package wasmcache

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	sealName    = "seal"
	entryPrefix = "module-"
	draftPrefix = "draft-"

	// A Go policy's entry is about 11 MB, and its author makes one with each build.
	maxEntries = 16
	// A draft this old was left by a process that died.
	draftLifetime = time.Hour
)

// A Cache is an open folder that only this user can write.
type Cache struct {
	folder *os.File
	path   string
}

// Open makes the folder if need be. It fails if anyone else could have written there.
func Open(path string) (*Cache, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := folder.Stat()
	if err == nil && (info.Mode().Perm()&0o022 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid()) {
		err = fmt.Errorf("%s is not private to this user", path)
	}
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	// Reach the folder through its descriptor, so that renaming a parent cannot swap in an unchecked one.
	pinned := fmt.Sprintf("/proc/thread-self/fd/%d", folder.Fd())
	if same, err := os.Stat(pinned); err == nil && os.SameFile(same, info) {
		path = pinned
	}
	return &Cache{folder, path}, nil
}

// Close ends the use of every path that the cache gave out.
func (c *Cache) Close() error { return c.folder.Close() }

func (c *Cache) entry(key string) string { return filepath.Join(c.path, entryPrefix+key) }

// Find returns the key's folder if it is exactly as it was stored. Otherwise it removes what is there.
func (c *Cache) Find(key string) (folder string, found bool) {
	folder = c.entry(key)
	if _, err := os.Lstat(folder); err != nil {
		return "", false
	}
	if !intact(folder, key) {
		c.Remove(key)
		return "", false
	}
	now := time.Now()
	_ = os.Chtimes(folder, now, now) // fails on a read-only cache, which is never pruned either
	return folder, true
}

// Remove drops an entry, if it can.
func (c *Cache) Remove(key string) { _ = os.RemoveAll(c.entry(key)) }

// Store calls fill with an empty folder, then makes that folder the key's entry.
func (c *Cache) Store(key string, fill func(folder string) error) error {
	c.prune()
	draft, err := os.MkdirTemp(c.path, draftPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := fill(draft); err != nil {
		return err
	}
	seal, err := sealOf(draft, key)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(draft, sealName), seal, 0o600); err != nil {
		return err
	}
	if err := os.Rename(draft, c.entry(key)); !errors.Is(err, fs.ErrExist) { // else another process was first
		return err
	}
	return nil
}

func intact(folder, key string) bool {
	want, err := sealOf(folder, key)
	if err != nil {
		return false
	}
	file, err := os.Open(filepath.Join(folder, sealName))
	if err != nil {
		return false
	}
	defer file.Close()
	got, err := io.ReadAll(io.LimitReader(file, int64(len(want))+1))
	return err == nil && bytes.Equal(got, want)
}

// sealOf lists a folder's files. The checksum catches corruption; the folder's permissions stop tampering.
func sealOf(folder, key string) ([]byte, error) {
	seal := fmt.Appendln(nil, key)
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, folder)
		switch {
		case err != nil || entry.IsDir():
			return err
		case !entry.Type().IsRegular():
			return fmt.Errorf("%s is not a regular file", path)
		case name == "/"+sealName:
			return nil
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		// wazero uses the Castagnoli CRC. A different one here catches damage that wazero's misses.
		sum := crc32.NewIEEE()
		size, err := io.Copy(sum, file)
		seal = fmt.Appendf(seal, "%08x %d %s\n", sum.Sum32(), size, name)
		return err
	})
	return seal, err
}

// prune makes room for one more entry by removing those longest unused.
func (c *Cache) prune() {
	all, _ := os.ReadDir(c.path)
	var entries []fs.FileInfo
	for _, item := range all {
		info, err := item.Info()
		switch {
		case err != nil:
		case strings.HasPrefix(item.Name(), entryPrefix):
			entries = append(entries, info)
		case strings.HasPrefix(item.Name(), draftPrefix) && time.Since(info.ModTime()) > draftLifetime:
			_ = os.RemoveAll(filepath.Join(c.path, item.Name()))
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return cmp.Compare(b.ModTime().UnixNano(), a.ModTime().UnixNano()) })
	for _, old := range entries[min(len(entries), maxEntries-1):] {
		_ = os.RemoveAll(filepath.Join(c.path, old.Name()))
	}
}
