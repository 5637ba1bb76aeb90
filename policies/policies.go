// Package policies holds the shipped policies as Wasm modules, and finds a
// module by name or path. Their sources are the folders beside this file.
package policies

//go:generate go run ./internal/generate

import (
	"bytes"
	"compress/gzip"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
)

// Default is the policy that runs when none is named.
const Default = "lazyinit"

// DefaultArbiter is the shipped policy for an arbiter. Read knows it, but it is no pool's, so Names leaves it out.
const DefaultArbiter = "fairshare"

//go:embed modules
var modules embed.FS

// unpacked keeps a shipped module from its second reading on. Inflating one takes
// longer than the rest of a repeated load, but most programs load only once.
var unpacked sync.Map

// Names lists the shipped policies, the default first.
func Names() []string { return []string{Default, "fraction", "spill"} }

// Read returns the shipped module of that name, or else the file at that path.
// A file that has a shipped policy's name is reached as "./name".
func Read(nameOrPath string) ([]byte, error) {
	shipped := append(Names(), DefaultArbiter)
	if slices.Contains(shipped, nameOrPath) {
		return readShipped(nameOrPath)
	}
	module, err := readFile(nameOrPath)
	if errors.Is(err, fs.ErrNotExist) && !strings.ContainsAny(nameOrPath, "./") {
		return nil, fmt.Errorf("unknown policy %.64q: did you mean %q? Name one of %s, or a .wasm file",
			nameOrPath, units.Nearest(nameOrPath, shipped), strings.Join(shipped, ", "))
	}
	if err != nil {
		var onPath *fs.PathError
		if errors.As(err, &onPath) {
			err = onPath.Err
		}
		return nil, fmt.Errorf("cannot read policy %s: %w", units.Plain(nameOrPath), err)
	}
	return module, nil
}

func readShipped(name string) ([]byte, error) {
	kept, again := unpacked.LoadOrStore(name, []byte(nil))
	if module := kept.([]byte); module != nil {
		return bytes.Clone(module), nil
	}
	module, err := unpack(name)
	if err != nil {
		return nil, fmt.Errorf("this build lacks the policy %s (run go generate ./policies): %w", name, err)
	}
	if again {
		unpacked.Store(name, bytes.Clone(module))
	}
	return module, nil
}

func unpack(name string) ([]byte, error) {
	packed, err := modules.ReadFile("modules/" + name + ".wasm.gz")
	if err != nil {
		return nil, err
	}
	stream, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(packed[len(packed)-4:]) // gzip's trailer
	return readUpToLimit(stream, int64(size))
}

func readFile(path string) ([]byte, error) {
	// Opening a named pipe would wait for a writer, and hang a swap.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errors.New("it is a folder: make a .wasm file of it with gpupolicy build")
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readUpToLimit(file, info.Size())
}

func readUpToLimit(r io.Reader, expected int64) ([]byte, error) {
	const limit = wasmguard.MaxModuleBytes
	module := bytes.NewBuffer(make([]byte, 0, min(expected, limit)+bytes.MinRead))
	if _, err := module.ReadFrom(io.LimitReader(r, limit+1)); err != nil {
		return nil, err
	}
	if module.Len() > limit {
		return nil, fmt.Errorf("it is larger than %s, the limit for a module", units.Size(limit))
	}
	return module.Bytes(), nil
}
