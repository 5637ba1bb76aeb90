package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpupolicy/gpupolicy/policies"
)

const (
	envLibraries = "GPUPOLICY_LIB_DIR"
	preloadFile  = "libgpupolicy-preload.so"
	coreFile     = "libgpupolicy-core.so"
	siteFolder   = "gpupolicy-site"
)

// FindLibraries returns the folder of the libraries that this command was installed with.
func FindLibraries() (string, error) {
	if folder := os.Getenv(envLibraries); folder != "" {
		if !hasLibraries(folder) {
			return "", fmt.Errorf("%s is %s, which lacks %s or %s", envLibraries, folder, preloadFile, coreFile)
		}
		return filepath.Abs(folder)
	}
	self, err := os.Executable() // with links resolved
	if err != nil {
		return "", fmt.Errorf("cannot tell where this command is installed; set %s: %w", envLibraries, err)
	}
	for _, relative := range []string{"../lib", ".", "../lib/gpupolicy"} {
		if folder := filepath.Join(filepath.Dir(self), relative); hasLibraries(folder) {
			return folder, nil
		}
	}
	return "", fmt.Errorf("%s was installed without %s and %s, which `go install` cannot build.\n"+
		"In a checkout of gpupolicy, run `make install` or `pip install .` and use the command that it installs,\n"+
		"or run `make libs` and set %s to its build/lib", self, preloadFile, coreFile, envLibraries)
}

func hasLibraries(folder string) bool {
	return exists(filepath.Join(folder, preloadFile)) && exists(filepath.Join(folder, coreFile))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isShipped(policy string) bool { return slices.Contains(policies.Names(), policy) }

func (p *Plan) preloadInstalled() error {
	folder, err := FindLibraries()
	if err != nil {
		return err
	}
	return p.preload(folder)
}

// preload puts the interposer after what is preloaded already: a sanitizer has
// to be first, and a tracer then sees the calls as the program makes them.
func (p *Plan) preload(folder string) error {
	if strings.Contains(folder, ":") {
		return fmt.Errorf("the loader cannot take a path with a colon: move the libraries out of %s", folder)
	}
	library := filepath.Join(folder, preloadFile)
	if strings.Contains(folder, " ") { // LD_PRELOAD splits at spaces, but the search path does not
		library = preloadFile
		if path := p.env.use("LD_LIBRARY_PATH"); !slices.Contains(filepath.SplitList(path), folder) {
			p.env.set("LD_LIBRARY_PATH", joinList(path, folder))
		}
	}
	if loaded := p.env.use("LD_PRELOAD"); !strings.Contains(loaded, preloadFile) {
		p.env.set("LD_PRELOAD", joinList(loaded, library))
	}
	if path := p.env.use("PYTHONPATH"); !strings.Contains(path, siteFolder) {
		p.env.set("PYTHONPATH", joinList(filepath.Join(folder, siteFolder), path))
	}
	return nil
}
