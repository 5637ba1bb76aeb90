package wasmcache

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) (*Cache, string) {
	dir := filepath.Join(t.TempDir(), "cache")
	cache, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { must(t, cache.Close()) })
	return cache, dir
}

func writeCode(folder string) error {
	return os.WriteFile(filepath.Join(folder, "code"), []byte("code"), 0o600)
}

func has(cache *Cache, key string) bool {
	_, found := cache.Find(key)
	return found
}

func TestLongestUnusedGoesFirst(t *testing.T) {
	cache, dir := open(t)
	age := func(name string, by time.Duration) {
		must(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(-by)))
	}
	for i := range maxEntries {
		must(t, cache.Store(fmt.Sprint(i), writeCode))
		age(fmt.Sprint(entryPrefix, i), time.Duration(maxEntries-i)*time.Minute)
	}
	others := map[string]time.Duration{draftPrefix + "abandoned": 2 * draftLifetime, draftPrefix + "busy": 0, "foreign": 2 * draftLifetime}
	for name, by := range others {
		must(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		age(name, by)
	}
	has(cache, "0")
	must(t, cache.Store("new", writeCode))
	for key, want := range map[string]bool{"0": true, "1": false, "2": true, "new": true} {
		if has(cache, key) != want {
			t.Errorf("entry %s: kept is %v", key, !want)
		}
	}
	for name := range others {
		if _, err := os.Stat(filepath.Join(dir, name)); (err != nil) != (name == draftPrefix+"abandoned") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestFailedStoreLeavesNothing(t *testing.T) {
	cache, dir := open(t)
	full := errors.New("no space left")
	if err := cache.Store("a", func(folder string) error { return errors.Join(writeCode(folder), full) }); !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAnEntryServesOnlyItsOwnKey(t *testing.T) {
	cache, _ := open(t)
	must(t, cache.Store("a", writeCode))
	must(t, os.Rename(cache.entry("a"), cache.entry("b")))
	if has(cache, "b") {
		t.Error("a renamed entry served")
	}
}

func TestAFolderOfAnotherUserIsRefused(t *testing.T) {
	_, dir := open(t)
	if err := os.Chown(dir, os.Geteuid()+1, -1); err != nil {
		t.Skip("only root can give a folder away")
	}
	if _, err := Open(dir); err == nil {
		t.Error("it was opened")
	}
}
