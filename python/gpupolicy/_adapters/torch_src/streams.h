// What the pool must be told of PyTorch's streams.
#pragma once

#include <c10/cuda/CUDAGuard.h>

#include <map>
#include <mutex>
#include <set>

#include "common.h"

namespace gpupolicy {

class Streams {
 public:
  // Tells the pool that a stream lasts, if it is one of PyTorch's own: those have odd ids.
  bool keep(c10::cuda::CUDAStream stream) {
    if (stream.id() % 2 == 0) return false;
    thread_local cudaStream_t latest = nullptr;
    cudaStream_t handle = stream.stream();
    if (handle != latest) {
      if (!kept(stream.device_index(), handle)) {
        check(gpupolicy_keep_stream(stream.device_index(), handle));
        std::lock_guard guard(mutex_);
        kept_.emplace(stream.device_index(), handle);
      }
      latest = handle;
    }
    return true;
  }

  bool kept(DeviceIndex device, cudaStream_t stream) {
    std::lock_guard guard(mutex_);
    return kept_.count({device, stream});
  }

  // To the pool a null stream is that of the block's own device. Another's is named by a
  // blocking stream there, whose events come after the default stream's work.
  cudaStream_t follower_of_default(DeviceIndex device) {
    std::lock_guard guard(mutex_);
    cudaStream_t& follower = followers_[device];
    if (!follower) {
      c10::cuda::CUDAGuard there(device);
      C10_CUDA_CHECK(cudaStreamCreateWithPriority(&follower, cudaStreamDefault, 0));
    }
    return follower;
  }

 private:
  std::mutex mutex_;  // guards the rest
  std::set<std::pair<DeviceIndex, cudaStream_t>> kept_;
  std::map<DeviceIndex, cudaStream_t> followers_;
};

}  // namespace gpupolicy
