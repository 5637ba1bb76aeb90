// What the scenarios share. Device memory is this process's own on the fake driver, so it can be read.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda.h>
#include <gpupolicy.h>

#include <map>

extern "C" {
const char* gpupolicy_torch_obstacle();
void gpupolicy_torch_install();
void gpupolicy_torch_set_tag(const char* name);
gpupolicy_status gpupolicy_torch_memory_info(int device, size_t* free, size_t* total);
int fakecuda_hold(CUstream stream, int held);
uint64_t fakecuda_get(const char* counter, int device);
}

using Scenarios = std::map<std::string, void (*)()>;
#define SCENARIO(name) {#name, name}

// Those of pytorch_habits.cpp.
Scenarios habits();

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::cuda::CUDAStream;
using c10::cuda::CUDAStreamGuard;

constexpr size_t MiB = 1 << 20;
constexpr c10::MempoolId_t kPool{1, 0};

#define EXPECT(condition) TORCH_CHECK(condition, "line ", __LINE__, ": ", #condition)

template <typename Error, typename Action>
bool throws(const char* words, Action action) {
  try {
    action();
  } catch (const Error& error) {
    return std::string(error.what()).find(words) != std::string::npos;
  }
  return false;
}

inline void install(const char* limit = nullptr) {
  gpupolicy_options options{};
  options.struct_size = sizeof options;
  options.limit = limit;
  EXPECT(gpupolicy_open(&options) == GPUPOLICY_OK);
  EXPECT(std::string(gpupolicy_torch_obstacle()).empty());
  gpupolicy_torch_install();
  caching::init(c10::cuda::device_count());
  cudaSetDevice(0);
}

inline c10::DataPtr block(size_t size) { return c10::GetAllocator(c10::kCUDA)->allocate(size); }

inline void fill(const c10::DataPtr& data, size_t size, int value, cudaStream_t stream = nullptr) {
  EXPECT(cuMemsetD8Async(CUdeviceptr(data.get()), value, size, stream) == CUDA_SUCCESS);
}

inline int first_byte(const c10::DataPtr& data) {
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);
  return *static_cast<const char*>(data.get());
}

inline int64_t allocated(int device = 0) { return caching::getDeviceStats(device).allocated_bytes[0].current; }
inline int64_t reserved(int device = 0) { return caching::getDeviceStats(device).reserved_bytes[0].current; }

template <typename Work>
CUgraphExec capture(CUDAStream stream, Work work, c10::MempoolId_t pool = kPool) {
  CUDAStreamGuard guard(stream);
  CUgraph graph;
  CUgraphExec executable;
  caching::beginAllocateToPool(0, pool, [&](cudaStream_t other) { return other == stream; });
  EXPECT(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL) == CUDA_SUCCESS);
  work();
  EXPECT(cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS);
  caching::endAllocateToPool(0, pool);
  EXPECT(cuGraphInstantiateWithFlags(&executable, graph, 0) == CUDA_SUCCESS);
  return executable;
}
