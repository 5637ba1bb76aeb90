// What the parts of the PyTorch adapter share.
#pragma once

#include <adapter.h>
#include <c10/cuda/CUDACachingAllocator.h>

namespace gpupolicy {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

// One for each value of a DeviceIndex.
constexpr int kMaxDevices = 128;

constexpr size_t kAll = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);

// A graph's number in this adapter, from 1. Zero is none.
using GraphNumber = uint32_t;

// What must be remembered of a live block, since PyTorch frees by address alone.
struct Block {
  size_t size;
  cudaStream_t stream;
  GraphNumber graph;
  DeviceIndex device;
  bool stream_lasts;  // else its owner may destroy it before the free
};

using Blocks = std::vector<std::pair<void*, Block>>;

inline void check(gpupolicy_status status) { TORCH_CHECK(status == GPUPOLICY_OK, "gpupolicy: ", gpupolicy_error()); }

// For the paths that destructors take.
inline void warn_unless_ok(gpupolicy_status status) {
  if (C10_UNLIKELY(status != GPUPOLICY_OK)) TORCH_WARN("gpupolicy: ", gpupolicy_error());
}

inline gpupolicy_totals totals_of(DeviceIndex device) {
  gpupolicy_totals totals{};
  totals.struct_size = sizeof totals;
  warn_unless_ok(gpupolicy_get_totals(device, &totals));
  return totals;
}

// The size that PyTorch's own statistics count.
inline size_t rounded(size_t size) { return (size + 511) & ~size_t{511}; }

inline bool is_large(size_t size) { return size > (1 << 20); }

}  // namespace gpupolicy
