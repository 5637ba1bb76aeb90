// Each torch.cuda.MemPool that has an allocator of its own. PyTorch's native backend serves those,
// so that such an allocator sees just the calls that it expects. Their memory counts against the limit.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "common.h"

namespace gpupolicy {

class ForeignPools {
 public:
  explicit ForeignPools(caching::CUDAAllocator* native) : native_(native) {}

  bool any() const { return any_.load(std::memory_order_acquire); }

  bool has(MempoolId_t id) {
    if (!any()) return false;
    std::lock_guard guard(mutex_);
    return ids_.count(id);
  }

  void add(MempoolId_t id) {
    TORCH_CHECK(native_->name() == "native",
                "a torch.cuda.MemPool with an allocator of its own needs PyTorch's native backend beside gpupolicy: "
                "take backend:cudaMallocAsync out of PYTORCH_CUDA_ALLOC_CONF");
    std::lock_guard guard(mutex_);
    ids_.insert(id);
    any_ = true;
  }

  // Charges for the segment that a block may need. After a failure gpupolicy_error() says why.
  gpupolicy_status make_room(DeviceIndex device, size_t size) {
    caching::DeviceStats stats = native_->getDeviceStats(device);
    size_t reserved = stats.reserved_bytes[kAll].current, cached = reserved - stats.active_bytes[kAll].current;
    return charge_up_to(device, reserved + (cached < size ? segment_for(size) : 0));
  }

  // Brings the charge to what the native backend has. If that is refused, the next block asks again.
  void settle(DeviceIndex device) { charge_up_to(device, reserved(device)); }

  // Has the native backend free what it can, of one pool or of all, and says whether there was any.
  bool release_unused(int device_count, MempoolId_t id) {
    if (id == MempoolId_t{0, 0} ? !any() : !has(id)) return false;
    auto held = [&] {
      size_t sum = 0;
      for (int device = 0; device < device_count; device++) sum += reserved(device);
      return sum;
    };
    size_t before = held();
    native_->emptyCache(id);
    for (int device = 0; device < device_count; device++) settle(device);
    return held() < before;
  }

  // Memory that is not charged is part of the pool's: under `gpupolicy run` an allocator may get it from there.
  void add_stats(DeviceIndex device, size_t charged, caching::DeviceStats& to) {
    caching::DeviceStats from = native_->getDeviceStats(device);
    using Stats = caching::DeviceStats;
    for (auto field : {&Stats::allocation, &Stats::active, &Stats::allocated_bytes, &Stats::active_bytes,
                       &Stats::requested_bytes}) {
      for (size_t kind = 0; kind < (to.*field).size(); kind++) add((to.*field)[kind], (from.*field)[kind]);
    }
    if (charged >= static_cast<size_t>(from.reserved_bytes[kAll].current)) {
      add(to.reserved_bytes[kAll], from.reserved_bytes[kAll]);
    }
  }

 private:
  size_t reserved(DeviceIndex device) { return native_->getDeviceStats(device).reserved_bytes[kAll].current; }

  static void add(c10::CachingAllocator::Stat& to, const c10::CachingAllocator::Stat& from) {
    to.current += from.current;
    to.peak += from.peak;  // the two may not have coincided
    to.allocated += from.allocated;
    to.freed += from.freed;
  }

  static size_t segment_for(size_t size) {
    constexpr size_t MiB = 1 << 20;
    size = std::min(size, size_t{1} << 60);  // a charge is signed
    return !is_large(size) ? 2 * MiB : size < 10 * MiB ? 20 * MiB : (size + 2 * MiB - 1) / (2 * MiB) * (2 * MiB);
  }

  gpupolicy_status charge_up_to(DeviceIndex device, size_t bytes) {
    std::lock_guard guard(charging_);
    size_t& charged = charged_[device];
    gpupolicy_status status = gpupolicy_adapter_charge(device, static_cast<int64_t>(bytes - charged));
    if (status == GPUPOLICY_OK) charged = bytes;
    return status;
  }

  caching::CUDAAllocator* const native_;
  std::atomic<bool> any_{false};
  std::mutex mutex_;  // guards ids_
  std::set<MempoolId_t> ids_;
  std::mutex charging_;  // guards charged_, and is held while a charge waits
  std::map<DeviceIndex, size_t> charged_;
};

}  // namespace gpupolicy
