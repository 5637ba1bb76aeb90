#!/bin/sh
# build.sh OUTPUT builds the core, from the checkout's root. See README.md here, and capi/core/guest.h.
set -eu
output=$1

# The files here lean on Go's insides, and a mismatch might show only as a crash in a user's program.
tested='1.25 1.26 1.27'
fallback=go1.27.0

fail() {
	echo "cannot build $output: $*" >&2
	exit 1
}

is_tested() {
	for release in $tested; do
		case $1 in "go$release".*) return 0 ;; esac
	done
	return 1
}

version=$(go env GOVERSION)
if ! is_tested "$version"; then
	case $(go env GOTOOLCHAIN) in
	*auto) export GOTOOLCHAIN="$fallback" ;;
	*) fail "it takes one of Go $tested, and this is $version. Set GOTOOLCHAIN=$fallback, and Go fetches that one." ;;
	esac
	echo "building $output with $fallback, since $version is not tested with it" >&2
fi
goroot=$(go env GOROOT)

# Go replaces no file of a toolchain that it has downloaded, unless it is reached through a link.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
ln -s "$goroot" "$scratch/root"

replacements=
for file in capi/_go/*/*.go; do
	replacements="$replacements${replacements:+,} \"$scratch/root/src/${file#capi/_go/}\": \"$file\""
done
echo "{\"Replace\": {$replacements}}" >"$scratch/overlay.json"

# No SIGURG; stacks keep their room for the program's handlers; no file of the cgroup stays open.
godebug=asyncpreemptoff=1,gcshrinkstackoff=1,containermaxprocs=0,updatemaxprocs=0
linker=-soname,${output##*/},-z,lazy,--wrap=pthread_create,--wrap=sigaction,--wrap=mmap,--wrap=malloc,--version-script=$PWD/capi/core/exports.map

CGO_ENABLED=1 GOROOT=$scratch/root GOTOOLCHAIN=local "$scratch/root/bin/go" build -buildmode=c-shared \
	-overlay "$scratch/overlay.json" -o "$output" \
	-ldflags="-s -w -X runtime.godebugDefault=$godebug -extldflags \"'-Wl,$linker'\"" ./capi/core
rm -f "${output%.so}.h"

if ! grep -qF "gpupolicy's guest runtime" "$output"; then
	rm "$output"
	fail "the Go in $goroot did not take the files of capi/_go. Set GOTOOLCHAIN=$fallback, and Go fetches a plain one."
fi
