// Times a cached allocate and free through the C++ interface that every PyTorch operator uses.
#include <c10/cuda/CUDACachingAllocator.h>

#include <chrono>
#include <cmath>
#include <random>

extern "C" void* current_allocator() { return c10::cuda::CUDACachingAllocator::get(); }

// Replaces random blocks among 1,024 live ones, of 512 B to 8 MiB. Returns nanoseconds a pair.
extern "C" double time_pairs(void* handle, int pairs) {
  auto* allocator = static_cast<c10::cuda::CUDACachingAllocator::CUDAAllocator*>(handle);
  std::mt19937 random(1);
  std::uniform_real_distribution<double> exponent(9, 23);
  std::vector<std::pair<size_t, size_t>> steps(pairs);
  for (auto& [slot, size] : steps) slot = random() % 1024, size = std::exp2(exponent(random));
  std::vector<c10::DataPtr> live(1024);
  std::chrono::steady_clock::time_point start;
  for (int pass = 0; pass < 2; pass++) {  // the first fills the cache
    start = std::chrono::steady_clock::now();
    for (auto [slot, size] : steps) {
      live[slot].clear();
      live[slot] = allocator->allocate(size);
    }
  }
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / pairs;
}
