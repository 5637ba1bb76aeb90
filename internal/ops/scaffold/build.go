package scaffold

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const rustTarget = "wasm32-unknown-unknown"

// A MissingToolError names a part of a toolchain that is not installed.
type MissingToolError struct {
	Tool    string
	Install string // how to get it
}

func (e *MissingToolError) Error() string {
	return fmt.Sprintf("%s is not installed: %s", e.Tool, e.Install)
}

// A builder runs one project's toolchain.
type builder struct {
	dir         string // absolute
	scratch     string
	diagnostics io.Writer
}

// Build compiles the policy in dir and returns its module. What the toolchain
// has to say goes to diagnostics.
func Build(ctx context.Context, dir string, diagnostics io.Writer) ([]byte, error) {
	language, err := Detect(dir)
	if err != nil {
		return nil, err
	}
	b := builder{diagnostics: diagnostics}
	if b.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if b.scratch, err = os.MkdirTemp("", "gpupolicy-build-"); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(b.scratch) }()
	compile := map[Language]func(context.Context) (string, error){Go: b.compileGo, Rust: b.compileRust, C: b.compileC}[language]
	module, err := compile(ctx)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(module)
}

func need(tool, install string) error {
	if _, err := exec.LookPath(tool); err != nil {
		return &MissingToolError{tool, install}
	}
	return nil
}

func (b builder) command(ctx context.Context, tool string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Dir, cmd.Stderr = b.dir, b.diagnostics
	return cmd
}

// output runs cmd and returns its standard output.
func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s failed in %s: %w", cmd.Args[0], cmd.Dir, err)
	}
	return strings.TrimSpace(string(out)), nil
}

func (b builder) compileGo(ctx context.Context) (string, error) {
	if err := need("go", "get Go 1.24 or later from https://go.dev/dl, or from your package manager"); err != nil {
		return "", err
	}
	module := filepath.Join(b.scratch, "policy.wasm")
	cmd := b.command(ctx, "go", "build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", module, ".")
	cmd.Env = append(cmd.Environ(), "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0")
	_, err := output(cmd)
	return module, err
}

func (b builder) compileRust(ctx context.Context) (string, error) {
	const addTarget = "run 'rustup target add " + rustTarget + "' (with conda, install rust-std-" + rustTarget + ")"
	for _, tool := range []string{"cargo", "rustc"} {
		if err := need(tool, "get Rust from https://rustup.rs, then "+addTarget); err != nil {
			return "", err
		}
	}
	libraries, err := output(b.command(ctx, "rustc", "--print", "target-libdir", "--target", rustTarget))
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(libraries); err != nil {
		return "", &MissingToolError{"Rust's " + rustTarget + " target", addTarget}
	}
	messages, err := output(b.command(ctx, "cargo", "build", "--quiet", "--release", "--lib", "--target", rustTarget,
		"--message-format=json-render-diagnostics"))
	if err != nil {
		return "", err
	}
	// Cargo's settings may put the module anywhere, so ask it. A crate is reported after its dependencies.
	for _, line := range slices.Backward(bytes.Split([]byte(messages), []byte("\n"))) {
		var artifact struct{ Filenames []string }
		if json.Unmarshal(line, &artifact) != nil {
			continue
		}
		for _, file := range artifact.Filenames {
			if filepath.Ext(file) == ".wasm" {
				return file, nil
			}
		}
	}
	return "", inputErrorf(`cargo made no .wasm file: %s needs crate-type = ["cdylib"] under [lib]`, filepath.Join(b.dir, "Cargo.toml"))
}

// cFlags put the stack first, so that its overflow traps and does not overwrite data.
var cFlags = []string{
	"--target=wasm32", "-std=c11", "-O2", "-ffreestanding", "-nostdlib", "-mbulk-memory", "-Wall", "-Wextra",
	"-Wl,--no-entry,--strip-all,--stack-first,-z,stack-size=262144",
}

// compileC takes more flags from GPUPOLICY_CFLAGS: CFLAGS is meant for the native compiler.
func (b builder) compileC(ctx context.Context) (string, error) {
	const install = "install clang and lld (on Debian or Ubuntu, 'apt install clang lld'; on Fedora, 'dnf install clang lld')"
	if err := need("clang", install); err != nil {
		return "", err
	}
	linker, err := output(b.command(ctx, "clang", "--target=wasm32", "-print-prog-name=wasm-ld"))
	if err != nil {
		return "", err
	}
	if need(linker, install) != nil {
		return "", &MissingToolError{"wasm-ld, clang's linker for Wasm,", install}
	}
	sdkDir, err := b.cSDK()
	if err != nil {
		return "", err
	}
	module := filepath.Join(b.scratch, "policy.wasm")
	args := slices.Concat(cFlags, strings.Fields(os.Getenv("GPUPOLICY_CFLAGS")), []string{"-I", sdkDir, "-o", module},
		filesIn(b.dir, "*.c"), filesIn(sdkDir, "*.c"))
	_, err = output(b.command(ctx, "clang", args...))
	return module, err
}

// cSDK is the project's own copy if it has one, so that a lone .c file builds too.
func (b builder) cSDK() (string, error) {
	if own := filepath.Join(b.dir, sdkFolder); len(filesIn(own, "gpupolicy_sdk.h")) > 0 {
		return own, nil
	}
	carried, err := sdkFiles(C)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(b.scratch, sdkFolder)
	return dir, carried.write(dir)
}
