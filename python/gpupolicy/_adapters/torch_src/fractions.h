// PyTorch's per-process memory fraction, which becomes a limit of the pool's.
#pragma once

#include <c10/cuda/CUDAException.h>

#include <map>
#include <mutex>

#include "common.h"

namespace gpupolicy {

class Fractions {
 public:
  double get(DeviceIndex device) {
    std::lock_guard guard(mutex_);
    return fractions_.try_emplace(device, 1).first->second;
  }

  void set(DeviceIndex device, double fraction, size_t card_total) {
    TORCH_CHECK(0 <= fraction && fraction <= 1, "invalid fraction: ", fraction, ". Please set within [0, 1].");
    constexpr size_t kPage = 2 << 20;
    // A program that was told the limit as the total has worked its fraction out from that.
    size_t told = totals_told_[device], pages = static_cast<size_t>(fraction * (told ? told : card_total)) / kPage;
    std::lock_guard guard(mutex_);
    check(gpupolicy_adapter_set_limit(device, fraction < 1 ? std::max<size_t>(pages, 1) * kPage : 0));
    fractions_[device] = fraction;
  }

  // Takes the option of PYTORCH_CUDA_ALLOC_CONF. It makes no context: a process may use one card of many.
  void follow_option(int device_count) {
    double fraction = caching::CUDAAllocatorConfig::per_process_memory_fraction();
    for (int device = 0; fraction < 1 && device < device_count; device++) {
      cudaDeviceProp card;
      C10_CUDA_CHECK(cudaGetDeviceProperties(&card, device));
      set(device, fraction, card.totalGlobalMem);
    }
  }

  void note_total_told(DeviceIndex device, size_t total) { totals_told_[device] = total; }

 private:
  std::atomic<size_t> totals_told_[kMaxDevices] = {};
  std::mutex mutex_;  // guards fractions_
  std::map<DeviceIndex, double> fractions_;
};

}  // namespace gpupolicy
