// An allocator of a program's own, for a MemPool. PyTorch asks such a one only for segments.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <cuda.h>

#include <map>

namespace c10::cuda::CUDACachingAllocator {

struct CountingAllocator : CUDAAllocator {
  std::map<void*, size_t> segments;

  void* raw_alloc(size_t size) override {
    CUdeviceptr address = 0;
    cuMemAlloc(&address, size);
    return segments.emplace(reinterpret_cast<void*>(address), size).first->first;
  }

  void raw_delete(void* address) override {
    segments.erase(address);
    cuMemFree(reinterpret_cast<CUdeviceptr>(address));
  }

#define UNUSED(result, name, ...) \
  result name(__VA_ARGS__) override { TORCH_CHECK(false, #name " was called"); }
  UNUSED(DataPtr, allocate, size_t)
  UNUSED(void*, raw_alloc_with_stream, size_t, cudaStream_t)
  UNUSED(void, init, int)
  UNUSED(bool, initialized)
  UNUSED(double, getMemoryFraction, DeviceIndex)
  UNUSED(void, setMemoryFraction, double, DeviceIndex)
  UNUSED(std::vector<StreamSegmentSize>, getExpandableSegmentSizes, DeviceIndex)
  UNUSED(void, emptyCache, MempoolId_t)
  UNUSED(void, enable, bool)
  UNUSED(void, cacheInfo, DeviceIndex, size_t*)
  UNUSED(void*, getBaseAllocation, void*, size_t*)
  using CUDAAllocator::recordStream;
  UNUSED(void, recordStream, const DataPtr&, CUDAStream)
  UNUSED(DeviceStats, getDeviceStats, DeviceIndex)
  UNUSED(void, resetAccumulatedStats, DeviceIndex)
  UNUSED(void, resetPeakStats, DeviceIndex)
  UNUSED(SnapshotInfo, snapshot, MempoolId_t, bool)
  UNUSED(void, beginAllocateToPool, DeviceIndex, MempoolId_t, std::function<bool(cudaStream_t)>)
  UNUSED(void, endAllocateToPool, DeviceIndex, MempoolId_t)
  UNUSED(void, releasePool, DeviceIndex, MempoolId_t)
  UNUSED(ShareableHandle, shareIpcHandle, void*)
  UNUSED(std::shared_ptr<void>, getIpcDevPtr, std::string)
  UNUSED(void, recordHistory, bool, CreateContextFn, size_t, RecordContext, bool, const std::vector<std::string>&)
  UNUSED(void, attachOutOfMemoryObserver, OutOfMemoryObserver)
  UNUSED(void, attachAllocatorTraceTracker, AllocatorTraceTracker)
  UNUSED(void, enablePeerAccess, DeviceIndex, DeviceIndex)
  UNUSED(cudaError_t, memcpyAsync, void*, int, const void*, int, size_t, cudaStream_t, bool)
  UNUSED(std::shared_ptr<AllocatorState>, getCheckpointState, DeviceIndex, MempoolId_t)
  UNUSED(CheckpointDelta, setCheckpointPoolState, DeviceIndex, std::shared_ptr<AllocatorState>)
  UNUSED(std::string, name)
#undef UNUSED
  bool isEnabled() const override { return true; }
  void copy_data(void*, const void*, size_t) const override {}
};

}  // namespace c10::cuda::CUDACachingAllocator

using c10::cuda::CUDACachingAllocator::CountingAllocator;
