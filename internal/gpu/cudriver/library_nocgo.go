//go:build !cgo || !linux

package cudriver

import "fmt"

func openLibrary() (lookup func(name string) uintptr, err error) {
	return nil, fmt.Errorf("%w: this program cannot load %s: build it on Linux with CGO_ENABLED=1 and a C compiler",
		ErrNoDriver, libraryName)
}

func invoke(Context, uintptr, []uintptr) status { return notInitialized }

func describe(*function, status) string { return "" }
