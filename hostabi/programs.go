package hostabi

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmguard"
	"github.com/gpupolicy/gpupolicy/internal/sandbox/wasmvm"
)

// shelfSize is enough for a swap back, or for comparing the shipped policies with one more.
const shelfSize = 4

// A program is an admitted and compiled module, shared by every Policy that is made of it.
type program struct {
	hash string
	size int

	once         sync.Once // guards what follows
	err          error
	code         *wasmvm.Program
	command      bool // it has _start and no _initialize
	unknownHooks []string
}

// A shelf keeps the programs that were last loaded. One that is dropped stays valid for the policies that use it.
type shelf struct {
	mu     sync.Mutex
	recent []*program // the latest last
}

var programs shelf

// get compiles a module at most once, however many ask at the same time.
func (s *shelf) get(module []byte, cacheDir string, logger hclog.Logger) (*program, error) {
	p := s.place(fmt.Sprintf("%x", sha256.Sum256(module)), len(module))
	p.once.Do(func() { p.err = p.build(module, cacheDir, logger) })
	if p.err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.recent = slices.DeleteFunc(s.recent, func(other *program) bool { return other == p })
	}
	return p, p.err
}

func (s *shelf) place(hash string, size int) *program {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &program{hash: hash, size: size}
	if i := slices.IndexFunc(s.recent, func(other *program) bool { return other.hash == hash }); i >= 0 {
		p = s.recent[i]
		s.recent = slices.Delete(s.recent, i, i+1)
	} else if len(s.recent) == shelfSize {
		s.recent = slices.Delete(s.recent, 0, 1)
	}
	s.recent = append(s.recent, p)
	return p
}

func (p *program) build(file []byte, cacheDir string, logger hclog.Logger) error {
	module, err := wasmguard.Parse(file)
	if err != nil {
		return err
	}
	if err := checkABI(module); err != nil {
		return err
	}
	_, starts := module.Exports["_start"]
	_, initializes := module.Exports["_initialize"]
	p.command, p.unknownHooks = starts && !initializes, unknownHooks(module)
	p.code, err = wasmvm.Compile(module, p.hash, cacheDir, logger)
	return err
}
