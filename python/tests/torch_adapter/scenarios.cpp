// Drives the adapter through PyTorch's real allocator interface, on the fake driver.
// The argument names a scenario.
#include <ATen/ThreadLocalPythonObjects.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "counting_allocator.h"
#include "harness.h"

// These stand in for libtorch_cpu, which is too large to fetch for three functions.
namespace at::impl {
static thread_local std::map<std::string, std::shared_ptr<SafePyObject>> slots;
void ThreadLocalPythonObjects::set(const std::string& key, std::shared_ptr<SafePyObject> value) { slots[key] = value; }
const std::shared_ptr<SafePyObject>& ThreadLocalPythonObjects::get(const std::string& key) { return slots.at(key); }
bool ThreadLocalPythonObjects::contains(const std::string& key) { return slots.count(key); }
}  // namespace at::impl

// libtorch_cuda would call this, which no header declares.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*check)(DeviceIndex));
}

namespace {

void statistics() {
  install();
  auto small = block(1000), large = block(32 * MiB);
  EXPECT(allocated() == 1024 + 32 * MiB && reserved() == 34 * MiB);
  large.clear();
  caching::emptyCache();
  EXPECT(reserved() == 2 * MiB && caching::getDeviceStats(0).reserved_bytes[0].peak == 34 * MiB);
  caching::resetPeakStats(0);
  auto stats = caching::getDeviceStats(0);
  EXPECT(stats.allocated_bytes[0].peak == 1024 && stats.reserved_bytes[0].peak == 2 * MiB);
  EXPECT(block(0).get() == nullptr);
  EXPECT(throws<c10::Error>("invalid device pointer", [&] { caching::raw_delete(&stats); }));
  EXPECT(throws<c10::Error>("Invalid device", [] { caching::getDeviceStats(9); }));
}

void limits() {
  install("50%");  // of 16 GiB
  caching::setMemoryFraction(0.9, 0);
  EXPECT(throws<c10::OutOfMemoryError>("limit", [] { block(8193 * MiB); }));
  caching::setMemoryFraction(1.0 / 256, 0);
  EXPECT(throws<c10::OutOfMemoryError>("CUDA out of memory", [] { block(65 * MiB); }));
  size_t workspace = 0;
  caching::cacheInfo(0, &workspace);
  EXPECT(workspace > 0 && block(workspace).get());
  caching::setMemoryFraction(1, 0);
  EXPECT(block(8192 * MiB).get());
  EXPECT(throws<c10::OutOfMemoryError>("limit", [] { block(8193 * MiB); }));
  EXPECT(caching::getDeviceStats(0).num_ooms == 3);
}

void record_stream() {
  install("16MiB");
  CUDAStream side = c10::cuda::getStreamFromPool();
  auto first = block(16 * MiB);
  fakecuda_hold(side, true);
  fill(first, 1, 1, side);
  caching::recordStream(first, side);
  first.clear();
  auto second = block(16 * MiB);
  fill(second, 1, 2);
  fakecuda_hold(side, false);
  EXPECT(first_byte(second) == 2);
}

void external_stream() {
  install();
  CUstream handle;
  EXPECT(cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
  c10::DataPtr data;
  {
    CUDAStreamGuard guard(c10::cuda::getStreamFromExternal(handle, 0));
    data = block(16 * MiB);
    fill(data, 16 * MiB, 1, handle);
  }
  EXPECT(cuStreamDestroy(handle) == CUDA_SUCCESS);
  data.clear();
  caching::emptyCache();
  EXPECT(reserved() == 0 && cudaDeviceSynchronize() == cudaSuccess);
}

// The pool is trimmed with the primary context current, so only the free can have told it.
void green_context() {
  install();
  CUdevResource resource;
  CUdevResourceDesc description;
  CUgreenCtx green;
  CUcontext context;
  EXPECT(cuDeviceGetDevResource(0, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS);
  EXPECT(cuDevResourceGenerateDesc(&description, &resource, 1) == CUDA_SUCCESS);
  EXPECT(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM) == CUDA_SUCCESS);
  EXPECT(cuCtxFromGreenCtx(&context, green) == CUDA_SUCCESS);

  auto data = block(16 * MiB);
  EXPECT(cuCtxPushCurrent(context) == CUDA_SUCCESS);
  auto slow = [](void*) { usleep(200'000); };
  EXPECT(cuLaunchHostFunc(nullptr, slow, nullptr) == CUDA_SUCCESS);
  fill(data, 16 * MiB, 1);
  data.clear();
  EXPECT(cuCtxPopCurrent(&context) == CUDA_SUCCESS);
  caching::emptyCache();
  EXPECT(cudaDeviceSynchronize() == cudaSuccess && reserved() == 0);
}

bool may_access(int device, const c10::DataPtr& data) {
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, {device}};
  unsigned long long flags = 0;
  EXPECT(cuMemGetAccess(&flags, &location, CUdeviceptr(data.get())) == CUDA_SUCCESS);
  return flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

void peers() {
  install();
  auto here = block(MiB);
  fill(here, MiB, 7);
  c10::DataPtr earlier, later;
  cudaSetDevice(1);
  earlier = block(MiB);
  cudaSetDevice(0);
  EXPECT(!may_access(0, earlier));
  EXPECT(caching::memcpyAsync(earlier.get(), 1, here.get(), 0, 1, nullptr, false) == cudaSuccess);
  EXPECT(first_byte(earlier) == 7);

  caching::enablePeerAccess(0, 1);
  caching::enablePeerAccess(0, 1);
  cudaSetDevice(1);
  later = block(64 * MiB);
  cudaSetDevice(0);
  EXPECT(may_access(0, earlier) && may_access(0, later) && !may_access(1, here));
  EXPECT(caching::memcpyAsync(later.get(), 1, here.get(), 0, MiB, nullptr, true) == cudaSuccess);
  EXPECT(first_byte(later) == 7);
  EXPECT(allocated(0) == MiB && allocated(1) == 65 * MiB);
}

void peers_before_any_allocation() {
  install();
  caching::enablePeerAccess(0, 1);
  cudaSetDevice(1);
  EXPECT(may_access(0, block(MiB)));
}

void record_a_peers_default_stream() {
  install("16MiB");
  caching::enablePeerAccess(1, 0);
  CUDAStreamGuard guard(c10::cuda::getStreamFromPool(false, 0));
  auto first = block(16 * MiB);
  cudaSetDevice(1);
  fakecuda_hold(nullptr, true);
  fill(first, 1, 1);
  caching::recordStream(first, c10::cuda::getDefaultCUDAStream(1));
  cudaSetDevice(0);
  first.clear();
  auto second = block(16 * MiB);
  fill(second, 1, 2, guard.current_stream());
  cudaSetDevice(1);
  fakecuda_hold(nullptr, false);
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);
  cudaSetDevice(0);
  EXPECT(first_byte(second) == 2);
}

void graph() {
  install();
  CUDAStream stream = c10::cuda::getStreamFromPool();
  CUgraphExec executable = capture(stream, [&] { fill(block(16 * MiB), 16 * MiB, 1, stream); });
  caching::emptyCache();
  auto bystander = block(16 * MiB);
  fill(bystander, 1, 2);
  EXPECT(cuGraphLaunch(executable, nullptr) == CUDA_SUCCESS);
  EXPECT(first_byte(bystander) == 2 && reserved() == 32 * MiB);
  caching::releasePool(0, kPool);
  caching::emptyCache();
  EXPECT(reserved() == 16 * MiB);
}

void release_waits_for_replays() {
  install();
  CUDAStream stream = c10::cuda::getStreamFromPool();
  auto waits = [] { return fakecuda_get("cuCtxSynchronize", 0); };
  capture(stream, [&] { block(16 * MiB); });
  uint64_t before = waits();
  auto release_the_first = [&] {
    block(16 * MiB);
    caching::releasePool(0, kPool);
    EXPECT(waits() == before);
  };
  capture(stream, release_the_first, {2, 0});
  EXPECT(waits() == before + 1);
  caching::releasePool(0, {2, 0});
  EXPECT(waits() == before + 2);
  caching::emptyCache();
  EXPECT(reserved() == 0);
}

// A graph's output was made on the capture's stream, but programs use it on any, with no record_stream.
void output_outlives_its_graph() {
  install("16MiB");
  CUDAStream stream = c10::cuda::getStreamFromPool(), user = c10::cuda::getStreamFromPool();
  c10::DataPtr output;
  capture(stream, [&] { output = block(16 * MiB); });
  caching::releasePool(0, kPool);
  fakecuda_hold(user, true);
  fill(output, 1, 1, user);
  std::atomic<bool> done{false};
  std::thread releaser([&, waits = fakecuda_get("cuCtxSynchronize", 0)] {
    while (!done && fakecuda_get("cuCtxSynchronize", 0) == waits) std::this_thread::yield();
    fakecuda_hold(user, false);
  });
  output.clear();
  caching::emptyCache();
  done = true;
  releaser.join();
  EXPECT(reserved() == 0 && cudaDeviceSynchronize() == cudaSuccess);
}

void failed_capture() {
  install();
  CUDAStream stream = c10::cuda::getStreamFromPool();
  {
    CUDAStreamGuard guard(stream);
    caching::beginAllocateToPool(0, kPool, [](cudaStream_t) { return false; });  // and PyTorch never ends it
  }
  fill(block(16 * MiB), 1, 1);
  caching::emptyCache();
  EXPECT(reserved() == 0);
}

void checkpoint() {
  install();
  CUDAStream stream = c10::cuda::getStreamFromPool(), side = c10::cuda::getStreamFromPool();
  c10::DataPtr output, other;
  capture(stream, [&] {
    auto shared = block(3 * MiB);
    caching::recordStream(shared, side);
    void* busy = shared.get();
    shared.clear();
    output = block(3 * MiB);
    EXPECT(output.get() != busy);
  });
  void* address = output.get();
  auto state = caching::getCheckpointState(0, kPool);
  output.clear();
  capture(stream, [&] { other = block(5 * MiB); });
  EXPECT(caching::checkPoolLiveAllocations(0, kPool, {other.get()}));

  caching::CheckpointDelta delta = caching::setCheckpointPoolState(0, state);
  EXPECT(delta.ptrs_freed == std::vector<void*>{other.release_context()});
  EXPECT(delta.dataptrs_allocd.size() == 1 && delta.dataptrs_allocd[0].get() == address);
  EXPECT(caching::checkPoolLiveAllocations(0, kPool, {address}) && !caching::checkPoolLiveAllocations(0, kPool, {}));
  capture(stream, [&] { EXPECT(block(3 * MiB).get() != address); });
  EXPECT(allocated() == 3 * MiB);
}

void tags() {
  install();
  gpupolicy_torch_set_tag("weights");
  auto tagged = block(MiB);
  gpupolicy_torch_set_tag(nullptr);
  auto plain = block(MiB);
  gpupolicy_block found[2] = {};
  size_t count;
  found[0].struct_size = sizeof found[0];
  EXPECT(gpupolicy_list_blocks(0, found, 2, &count) == GPUPOLICY_OK && count == 2);
  for (const auto& one : found) {
    EXPECT(one.client == std::string("torch") && one.tag == std::string(one.ptr == tagged.get() ? "weights" : ""));
  }
}

void threads_and_fork() {
  install();
  auto inherited = block(MiB);
  std::atomic<bool> done{false};
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; i++) {
    threads.emplace_back([&] {
      while (!done) block(4096);
    });
  }
  for (int i = 0; i < 20; i++) {
    pid_t child = fork();
    if (child == 0) {
      alarm(20);
      inherited.clear();
      caching::resetAccumulatedStats(0);
      caching::resetPeakStats(0);
      _exit(throws<c10::Error>("forked", [] { block(MiB); }) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT(status == 0);
  }
  done = true;
  for (auto& thread : threads) thread.join();
  EXPECT(allocated() == MiB);
}

void every_statistic() {
  install("64MiB");
  auto kept = block(3 * MiB);
  block(40 * MiB);
  block(100);  // its page is new, or moved
  EXPECT(throws<c10::OutOfMemoryError>("limit", [] { block(62 * MiB); }));
  caching::emptyCache();
  auto stats = caching::getDeviceStats(0);
  auto bytes = stats.reserved_bytes[0], pages = stats.segment[0];
  EXPECT(bytes.current == 4 * MiB && bytes.allocated - bytes.freed == bytes.current && bytes.freed >= int64_t{40 * MiB});
  EXPECT(pages.current == 2 && pages.peak >= 5 && pages.allocated - pages.freed == 2);
  EXPECT(stats.num_device_alloc == pages.allocated && stats.num_device_free == pages.freed);
  EXPECT(stats.inactive_split_bytes[0].current == MiB && stats.num_alloc_retries == 1);
  caching::resetAccumulatedStats(0);
  caching::resetPeakStats(0);
  stats = caching::getDeviceStats(0);
  EXPECT(stats.reserved_bytes[0].allocated == 0 && stats.num_alloc_retries == 0 && stats.segment[0].peak == 2);
}

void memory_info() {
  install("1GiB");
  auto expect = [](size_t room_mib) {
    auto [room, total] = caching::get()->getMemoryInfo(0);
    EXPECT(total == 1024 * MiB && room + reserved() - allocated() == room_mib * MiB);
  };
  expect(1024);
  auto data = block(768 * MiB);
  expect(256);
  data.clear();
  expect(1024);
  caching::setMemoryFraction(0.5, 0);
  expect(512);
}

void mem_pool_is_no_capture() {
  install();
  caching::createOrIncrefPool(0, kPool);
  block(64 * MiB);
  caching::beginAllocateToPool(0, kPool, [](cudaStream_t) { return true; });
  void* first = block(64 * MiB - 4096).get();
  EXPECT(block(64 * MiB).get() == first);
  caching::emptyCache();
  EXPECT(reserved() == 64 * MiB);
  caching::endAllocateToPool(0, kPool);
}

void pool_with_its_own_allocator() {
  install("128MiB");
  auto own = std::make_shared<CountingAllocator>();
  int segments_heard_of = 0;
  caching::attachAllocatorTraceTracker(
      [&](const caching::TraceEntry& entry) { segments_heard_of += entry.action_ == caching::TraceEntry::SEGMENT_ALLOC; });
  auto before = block(32 * MiB);
  caching::createOrIncrefPool(0, kPool, own);
  caching::beginAllocateToPool(0, kPool, [](cudaStream_t) { return true; });
  auto inside = block(64 * MiB);
  void* raw = caching::raw_alloc(MiB);
  EXPECT(throws<c10::OutOfMemoryError>("limit", [] { block(32 * MiB); }));
  caching::endAllocateToPool(0, kPool);
  caching::releasePool(0, kPool);
  EXPECT(own->segments.at(inside.get()) == 64 * MiB && own->segments.size() == 2 && segments_heard_of == 2);
  EXPECT(caching::shareIpcHandle(inside.get()).handle[1] == 'c');  // PyTorch's own kind
  EXPECT(caching::snapshot(kPool).segments.size() == 2 && caching::snapshot().segments.size() == 3);
  EXPECT(allocated() == 97 * MiB && reserved() == 98 * MiB);
  EXPECT(throws<c10::OutOfMemoryError>("limit", [] { block(32 * MiB); }));
  inside.clear();
  caching::raw_delete(raw);
  caching::releasePool(0, kPool);
  caching::get()->emptyCache(kPool);
  EXPECT(own->segments.empty() && block(96 * MiB).get());
}

void nccl_may_not_register_the_pool() {
  install();
  setenv("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "1", 1);
  EXPECT(throws<c10::Error>("registered with NCCL", [] { caching::attachAllocatorTraceTracker({}); }));
}

// The sender is its own receiver here. The tests of capi have two processes.
void sharing() {
  caching::CUDAAllocator* native = caching::get();
  install();
  auto neighbour = block(9 * MiB), sent = block(21 * MiB);
  fill(sent, 21 * MiB, 1);
  cudaDeviceSynchronize();
  auto whole = caching::shareIpcHandle(sent.get());
  auto part = caching::shareIpcHandle(static_cast<char*>(sent.get()) + MiB);
  EXPECT(whole.handle == part.handle && whole.offset == 0 && part.offset == ptrdiff_t{MiB});
  EXPECT(throws<c10::Error>("future version of torch", [&] { native->getIpcDevPtr(whole.handle); }));
  EXPECT(throws<c10::Error>("future version of torch", [&] { caching::getIpcDevPtr(std::string(66, 'x')); }));

  auto received = caching::getIpcDevPtr(whole.handle);
  EXPECT(caching::getIpcDevPtr(part.handle) == received && received.get() != sent.get());
  sent.clear();
  caching::emptyCache();
  auto next = block(21 * MiB);
  fill(next, 21 * MiB, 2);
  cudaDeviceSynchronize();
  const char* bytes = static_cast<char*>(received.get());
  EXPECT(std::all_of(bytes, bytes + 21 * MiB, [](char byte) { return byte == 1; }));
  uint64_t mappings = fakecuda_get("mappings", 0);
  received.reset();
  EXPECT(fakecuda_get("mappings", 0) < mappings);
  EXPECT(throws<c10::Error>("has been freed", [&] { caching::getIpcDevPtr(whole.handle); }));
}

void named_backend() {
  setenv("PYTORCH_CUDA_ALLOC_CONF", "backend:native,pinned_num_register_threads:2", 1);
  install();
  EXPECT(caching::CUDAAllocatorConfig::pinned_num_register_threads() == 2);
}

void too_late() {
  caching::init(c10::cuda::device_count());
  EXPECT(std::string(gpupolicy_torch_obstacle()).empty());
  block(MiB);
  EXPECT(std::string(gpupolicy_torch_obstacle()).find("already allocated on GPU 0") != std::string::npos);
  EXPECT(caching::name() == "native");
}

}  // namespace

int main(int, char** arguments) {
  c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
  Scenarios scenarios = {
      SCENARIO(statistics), SCENARIO(limits),           SCENARIO(record_stream),
      SCENARIO(peers),      SCENARIO(external_stream),  SCENARIO(peers_before_any_allocation),
      SCENARIO(graph),      SCENARIO(checkpoint),       SCENARIO(tags),
      SCENARIO(too_late),   SCENARIO(threads_and_fork), SCENARIO(named_backend),
      SCENARIO(failed_capture), SCENARIO(release_waits_for_replays),
      SCENARIO(output_outlives_its_graph), SCENARIO(record_a_peers_default_stream),
      SCENARIO(green_context), SCENARIO(every_statistic), SCENARIO(memory_info), SCENARIO(mem_pool_is_no_capture),
      SCENARIO(pool_with_its_own_allocator), SCENARIO(nccl_may_not_register_the_pool),
      SCENARIO(sharing),
  };
  scenarios.merge(habits());
  scenarios.at(arguments[1])();
}
