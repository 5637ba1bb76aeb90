// The part of PyTorch's statistics that the pool keeps. A page counts as a segment.
#pragma once

#include <map>
#include <mutex>

#include "common.h"

namespace gpupolicy {

class PoolStats {
 public:
  // It returns what is charged to the pool.
  size_t fill(DeviceIndex device, caching::DeviceStats& stats) {
    gpupolicy_totals pool = totals_of(device);
    gpupolicy_adapter_turnover now = turnover_of(device);
    std::lock_guard guard(mutex_);
    const gpupolicy_adapter_turnover& before = at_reset_[device];
    stats.num_device_alloc = now.pages_made - before.pages_made;
    stats.num_device_free = now.pages_released - before.pages_released;
    stats.num_alloc_retries = now.retried - before.retried;
    stats.num_sync_all_streams = now.synchronized - before.synchronized;
    set(stats.segment[kAll], now.pages_made - now.pages_released, now.peak_pages, stats.num_device_alloc,
        stats.num_device_free);
    set(stats.reserved_bytes[kAll], pool.held, pool.peak_held, now.made - before.made, now.released - before.released);
    // Its peak is that of the figures read so far: keeping it would slow every allocation.
    size_t& most_stranded = most_stranded_[device];
    most_stranded = std::max<size_t>(most_stranded, now.stranded);
    set(stats.inactive_split_bytes[kAll], now.stranded, most_stranded, 0, 0);
    stats.max_split_size = -1;
    return now.charged;
  }

  void reset_sums(DeviceIndex device) {
    gpupolicy_adapter_turnover now = turnover_of(device);
    std::lock_guard guard(mutex_);
    at_reset_[device] = now;
  }

  void reset_peaks(DeviceIndex device) {
    check(gpupolicy_reset_peaks(device));
    std::lock_guard guard(mutex_);
    most_stranded_.erase(device);
  }

 private:
  static gpupolicy_adapter_turnover turnover_of(DeviceIndex device) {
    gpupolicy_adapter_turnover turnover{};
    warn_unless_ok(gpupolicy_adapter_get_turnover(device, &turnover));
    return turnover;
  }

  static void set(c10::CachingAllocator::Stat& stat, int64_t current, int64_t peak, int64_t allocated, int64_t freed) {
    stat.current = current;
    stat.peak = peak;
    stat.allocated = allocated;
    stat.freed = freed;
  }

  std::mutex mutex_;  // guards the rest
  std::map<DeviceIndex, gpupolicy_adapter_turnover> at_reset_;
  std::map<DeviceIndex, size_t> most_stranded_;
};

}  // namespace gpupolicy
