//go:build cgo

package main

// #include <stdint.h>
import "C"

import (
	"context"
	"errors"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

// This file holds those of gate.h's hooks that enter Go.

//export coreNoteContext
func coreNoteContext(handle C.uint64_t) { cudriver.NoteContext(cudriver.Context(handle)) }

//export coreForgetContext
func coreForgetContext(handle C.uint64_t) { cudriver.ForgetContext(cudriver.Context(handle)) }

//export coreAnchor
func coreAnchor(address, size C.uint64_t, message **C.char) C.int {
	pool := current.Load()
	if pool == nil || coreOwns(address) == 0 {
		return status(nil, message)
	}
	start, length := engine.Ptr(address), uint64(size)
	var blocks []engine.BlockInfo
	if first, found := pool.Find(engine.AllDevices, start); found && length <= first.Size-uint64(start-first.Ptr) {
		blocks = append(blocks, first)
	} else {
		blocks = pool.Blocks(engine.AllDevices)
	}
	for _, block := range blocks {
		if !overlaps(block, start, length) {
			continue
		}
		// Another thread may free a neighbour meanwhile.
		err := pool.Anchor(context.Background(), engine.Block{Device: block.Device, Ptr: block.Ptr})
		if err != nil && !errors.Is(err, engine.ErrUnknownBlock) {
			return status(err, message)
		}
	}
	return status(nil, message)
}

// overlaps adds nothing, since the program's length may be wild.
func overlaps(block engine.BlockInfo, start engine.Ptr, length uint64) bool {
	if block.Ptr >= start {
		return uint64(block.Ptr-start) < length
	}
	return uint64(start-block.Ptr) < block.Size
}
