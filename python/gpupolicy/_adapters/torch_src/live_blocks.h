// PyTorch's live blocks, and the statistics that follow from them.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "common.h"

namespace gpupolicy {

// Held for a few nanoseconds on every allocation, where a mutex's second atomic would show.
class SpinLock {
 public:
  void lock() {
    while (taken_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { taken_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> taken_{false};
};

class LiveBlocks {
 public:
  void add(void* address, const Block& block) {
    std::lock_guard guard(lock_);
    blocks_.emplace(address, block);
    for (Counts* counts : counts_of(block)) {
      counts->blocks.increase(1);
      counts->allocated.increase(rounded(block.size));
      counts->requested.increase(block.size);
    }
  }

  bool remove(void* address, Block& block) {
    std::lock_guard guard(lock_);
    auto found = blocks_.find(address);
    if (found == blocks_.end()) return false;
    block = found->second;
    blocks_.erase(found);
    for (Counts* counts : counts_of(block)) {
      counts->blocks.decrease(1);
      counts->allocated.decrease(rounded(block.size));
      counts->requested.decrease(block.size);
    }
    return true;
  }

  // The block's device, or -1 if the block is unknown or the stream is its own.
  DeviceIndex device_if_foreign(void* address, cudaStream_t stream) {
    std::lock_guard guard(lock_);
    auto found = blocks_.find(address);
    if (found == blocks_.end() || found->second.stream == stream) return -1;
    return found->second.device;
  }

  template <typename Wanted>
  Blocks select(Wanted wanted) {
    Blocks chosen;
    {
      std::lock_guard guard(lock_);
      for (const auto& entry : blocks_) {
        if (wanted(entry.second)) chosen.push_back(entry);
      }
    }
    std::sort(chosen.begin(), chosen.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
    return chosen;
  }

  void count_refusal(DeviceIndex device) {
    std::lock_guard guard(lock_);
    devices_[device].refusals++;
  }

  size_t allocated(DeviceIndex device) {
    std::lock_guard guard(lock_);
    return devices_[device].by_size[kAll].allocated.current;
  }

  caching::DeviceStats stats(DeviceIndex device) {
    caching::DeviceStats stats;
    std::lock_guard guard(lock_);
    for (size_t kind : {kAll, kSmall, kLarge}) {
      const Counts& counts = devices_[device].by_size[kind];
      stats.allocation[kind] = stats.active[kind] = counts.blocks;
      stats.allocated_bytes[kind] = stats.active_bytes[kind] = counts.allocated;
      stats.requested_bytes[kind] = counts.requested;
    }
    stats.num_ooms = devices_[device].refusals;
    return stats;
  }

  void reset_peaks(DeviceIndex device) { each_stat(device, &Stat::reset_peak); }

  void reset_sums(DeviceIndex device) {
    each_stat(device, &Stat::reset_accumulated);
    std::lock_guard guard(lock_);
    devices_[device].refusals = 0;
  }

 private:
  using Stat = c10::CachingAllocator::Stat;
  static constexpr size_t kSmall = static_cast<size_t>(c10::CachingAllocator::StatType::SMALL_POOL);
  static constexpr size_t kLarge = static_cast<size_t>(c10::CachingAllocator::StatType::LARGE_POOL);

  struct Counts {
    Stat blocks, allocated, requested;
  };
  struct Device {
    Counts by_size[3];
    int64_t refusals = 0;
  };

  std::array<Counts*, 2> counts_of(const Block& block) {
    Counts* by_size = devices_[block.device].by_size;
    return {&by_size[kAll], &by_size[is_large(block.size) ? kLarge : kSmall]};
  }

  void each_stat(DeviceIndex device, void (Stat::*change)()) {
    std::lock_guard guard(lock_);
    for (Counts& counts : devices_[device].by_size) {
      for (Stat* stat : {&counts.blocks, &counts.allocated, &counts.requested}) (stat->*change)();
    }
  }

  SpinLock lock_;  // guards the rest
  ska::flat_hash_map<void*, Block> blocks_;
  Device devices_[kMaxDevices];
};

}  // namespace gpupolicy
