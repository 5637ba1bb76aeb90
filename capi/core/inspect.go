//go:build cgo

package main

// #include <stdlib.h>
// #include "table.h"
import "C"

import (
	"encoding/json"
	"unsafe"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// Looking does not open the pool, so that a later open still has its say.

func describe(block engine.BlockInfo, to *C.core_block) {
	*to = C.core_block{
		ptr:    C.uint64_t(block.Ptr),
		size:   C.uint64_t(block.Size),
		host:   C.uint64_t(block.Host),
		device: C.int32_t(block.Device),
	}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&to.client)), len(to.client)-1), block.Client)
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&to.tag)), len(to.tag)-1), block.Tag)
}

//export coreFind
func coreFind(device C.int, address C.uint64_t, to *C.core_block) C.int {
	pool := current.Load()
	if pool == nil {
		return 0
	}
	block, found := pool.Find(int(device), engine.Ptr(address))
	describe(block, to)
	return truth(found)
}

//export coreList
func coreList(device C.int, count *C.size_t) *C.core_block {
	var blocks []engine.BlockInfo
	if pool := current.Load(); pool != nil {
		blocks = pool.Blocks(int(device))
	}
	*count = C.size_t(len(blocks))
	first := (*C.core_block)(C.malloc(*count * C.sizeof_core_block))
	for i, block := range blocks {
		describe(block, &unsafe.Slice(first, len(blocks))[i])
	}
	return first
}

//export coreTotals
func coreTotals(device C.int, to *C.gpupolicy_totals) {
	pool := current.Load()
	if pool == nil {
		return
	}
	totals, limit := pool.Totals(int(device)), pool.LimitOf(int(device))
	if totals.Limit == 0 {
		totals.Limit = limit.Bytes
	}
	to.limit_share = C.double(limit.Share)
	to.live, to.peak_live = C.uint64_t(totals.Live), C.uint64_t(totals.PeakLive)
	to.held, to.peak_held = C.uint64_t(totals.Held), C.uint64_t(totals.PeakHeld)
	to.limit, to.refusals = C.uint64_t(totals.Limit), C.uint64_t(totals.Refusals)
	to.allocations, to.frees = C.uint64_t(totals.Allocations), C.uint64_t(totals.Frees)
}

//export coreTurnover
func coreTurnover(device C.int, to *C.gpupolicy_adapter_turnover) {
	if pool := current.Load(); pool != nil {
		t := pool.Turnover(int(device))
		to.pages_made, to.pages_released, to.peak_pages = C.uint64_t(t.PagesMade), C.uint64_t(t.PagesReleased), C.uint64_t(t.PeakPages)
		to.made, to.released = C.uint64_t(t.Made), C.uint64_t(t.Released)
		to.retried, to.synchronized = C.uint64_t(t.Retried), C.uint64_t(t.Synchronized)
		to.stranded, to.charged = C.uint64_t(t.Stranded), C.uint64_t(t.Charged)
	}
}

//export coreStats
func coreStats(text, message **C.char) C.int {
	all := struct {
		Policy  string         `json:"policy"`
		Devices []engine.Stats `json:"devices"`
	}{Devices: []engine.Stats{}}
	if pool := current.Load(); pool != nil {
		all.Policy = pool.PolicyName()
		all.Devices = append(all.Devices, pool.Stats()...)
	}
	encoded, err := json.Marshal(all)
	if err == nil {
		*text = C.CString(string(encoded))
	}
	return status(err, message)
}

func statsOf(device C.int) (engine.Stats, bool) {
	if pool := current.Load(); pool != nil {
		for _, stats := range pool.Summaries(0) {
			if stats.Device == int(device) {
				return stats.Stats, true
			}
		}
	}
	return engine.Stats{}, false
}

//export coreHasPool
func coreHasPool(device C.int) C.int {
	_, found := statsOf(device)
	return truth(found)
}

//export coreOwns
func coreOwns(address C.uint64_t) C.int {
	pool := current.Load()
	return truth(pool != nil && pool.Owns(uint64(address)))
}

//export coreIdentify
func coreIdentify(address C.uint64_t, to *C.core_identity) C.int {
	pool := current.Load()
	if pool == nil {
		return 0
	}
	id, found := pool.Identify(engine.Ptr(address))
	*to = C.core_identity{
		ptr: C.uint64_t(id.Ptr), size: C.uint64_t(id.Size), serial: C.uint64_t(id.Serial),
		device: C.int32_t(id.Device), anchored: C.bool(id.Anchored),
	}
	return truth(found)
}

//export coreAdjustMemoryInfo
func coreAdjustMemoryInfo(device C.int, free, total *C.size_t, message **C.char) C.int {
	pool, err := openPool()
	if err != nil {
		return status(err, message)
	}
	if pool.Settings().ProcessLimit.Value != (engine.Limit{}) {
		if err := pool.MeasureProcess(int(device)); err != nil {
			return status(err, message)
		}
	}
	reach, shared, err := pool.Reach(int(device))
	if err != nil {
		return status(err, message)
	}
	stats, found := statsOf(device)
	if shared { // what the other members hold would be given up, and the cache is part of it
		*free = C.size_t(reach - min(reach, stats.Cached))
	}
	if !found {
		stats.Limit = limitBytes(pool.LimitOf(int(device)), uint64(*total))
	}
	newFree, newTotal := memoryInfo(stats, uint64(*free), uint64(*total))
	*free, *total = C.size_t(newFree), C.size_t(newTotal)
	return C.GPUPOLICY_OK
}

const smallPage, largePage = 2 * units.MiB, 16 * units.MiB

// limitBytes is 0 for no limit.
func limitBytes(limit engine.Limit, cardTotal uint64) uint64 {
	bytes := units.LimitBytes(limit.Bytes, limit.Share, cardTotal)
	return bytes - bytes%smallPage
}

// memoryInfo is cuMemGetInfo's answer for a program that has the pool for its
// card: the limit is the total, and the cache is free.
func memoryInfo(stats engine.Stats, cardFree, cardTotal uint64) (free, total uint64) {
	free, total = cardFree+stats.Cached, cardTotal
	inUse := stats.Held - stats.Cached + stats.Charged
	for _, most := range []uint64{stats.Limit, stats.Ceiling} {
		if most > 0 {
			free = min(free, most-min(most, inUse))
		}
	}
	// Some programs ask for all that is free, and a large block takes whole pages.
	if free > largePage {
		free -= free % largePage
	}
	// A process limit is like a smaller card: the context is part of the total, and in use.
	// PyTorch's fraction stays out, since programs work the next one out from the total.
	limits := []uint64{stats.Limit}
	if stats.ProcessLimit > 0 || stats.Limits["framework"] > 0 {
		limits = []uint64{stats.ProcessLimit, stats.Limits["operator"]}
	}
	for _, most := range limits {
		if most > 0 {
			total = min(total, most)
		}
	}
	// With data on the host more is live than fits, and PyTorch asserts that
	// what it has and what is free do not add up to more than the total.
	return free, max(total, stats.Live+stats.Charged+free)
}
