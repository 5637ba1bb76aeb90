// PyTorch's CUDA allocator, served by the pool.
//
// A cached allocation costs one call into the pool and one entry in LiveBlocks. Everything
// else sits behind a flag that is normally false.
#pragma once

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>

#include "backend_option.h"
#include "foreign_pools.h"
#include "fractions.h"
#include "graphs.h"
#include "history.h"
#include "ipc.h"
#include "live_blocks.h"
#include "pool_stats.h"
#include "reports.h"
#include "streams.h"
#include "tags.h"

namespace gpupolicy {

void delete_block(void* address);

// In a forked child the locks may be held for good, and nothing is the child's to free.
inline bool forked = false;

class Allocator final : public caching::CUDAAllocator {
 public:
  explicit Allocator(CUDAAllocator* previous) : previous_(previous), foreign_(previous) {
    if (previous->initialized()) device_count_ = c10::cuda::device_count();
  }

  Tags tags;

  std::string name() override { return backend_option::alias ? backend_option::alias : "gpupolicy"; }
  bool initialized() override { return device_count_ > 0; }

  void init(int device_count) override {
    backend_option::settle();
    previous_->init(device_count);  // it goes on opening other processes' tensors
    fractions_.follow_option(device_count);
    device_count_ = device_count;
  }

  // Allocating and freeing

  c10::DataPtr allocate(size_t size) override {
    DeviceIndex device = c10::cuda::current_device();
    void* address = nullptr;
    if (size) {
      c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
      cudaStream_t handle = stream.stream();
      if (C10_UNLIKELY(is_foreign(device, handle))) {
        return serve_foreign(size, device, [&] { return previous_->allocate(size); });
      }
      address = serve(size, device, handle, !handle || streams_.keep(stream));
    }
    return own(address, device);
  }

  void* raw_alloc(size_t size) override { return allocate(size).release_context(); }

  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    DeviceIndex device = c10::cuda::current_device();
    if (!size || stream == c10::cuda::getCurrentCUDAStream(device).stream()) return raw_alloc(size);
    if (is_foreign(device, stream)) {
      return serve_foreign(size, device, [&] { return previous_->raw_alloc_with_stream(size, stream); });
    }
    return serve(size, device, stream, !stream || streams_.kept(device, stream));
  }

  void raw_delete(void* address) override { TORCH_CHECK(give_up(address), "invalid device pointer: ", address); }
  c10::DeleterFnPtr raw_deleter() const override { return delete_block; }

  bool give_up(void* address) {
    if (!address || C10_UNLIKELY(forked)) return true;
    Block block;
    if (!live_.remove(address, block)) return give_up_foreign(address);
    if (C10_UNLIKELY(reports_.wanted())) reports_.freed(address, block);
    free_in_pool(address, block);
    if (C10_UNLIKELY(!caching_.load(std::memory_order_relaxed))) warn_unless_ok(gpupolicy_trim(block.device));
    return true;
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    if (!data.get() || forked) return;
    if (data.get_deleter() != delete_block) {
      if (data.get_deleter() == previous_->raw_deleter()) previous_->recordStream(data, stream);
      return;
    }
    cudaStream_t handle = stream.stream();
    if (!handle && stream.device_index() != data.device().index()) {
      handle = streams_.follower_of_default(stream.device_index());
    }
    DeviceIndex device = live_.device_if_foreign(data.get(), handle);
    if (device < 0) return;
    if (handle && stream.device_index() == device) streams_.keep(stream);
    check(gpupolicy_record_stream(device, data.get(), handle));
  }

  void* getBaseAllocation(void* address, size_t* size) override {
    gpupolicy_block block{};
    block.struct_size = sizeof block;
    gpupolicy_status status = gpupolicy_find(GPUPOLICY_ALL_DEVICES, address, &block);
    if (status == GPUPOLICY_ERROR_UNKNOWN_BLOCK && foreign_.any()) return previous_->getBaseAllocation(address, size);
    check(status);
    if (size) *size = block.size;
    return block.ptr;
  }

  // The cache and its limit

  void emptyCache(MempoolId_t id) override {
    if (!forked) foreign_.release_unused(device_count_, id);
    for (int device = 0; device < device_count_ && !forked; device++) graphs_.close_abandoned(device);
    warn_unless_ok(gpupolicy_trim(GPUPOLICY_ALL_DEVICES));
  }

  void enable(bool caching) override { caching_ = caching; }
  bool isEnabled() const override { return caching_; }

  // cuDNN sizes its trial workspace by this. Cached pages can be moved, so they all count.
  void cacheInfo(DeviceIndex device, size_t* largest) override {
    auto [room, total] = CUDAAllocator::getMemoryInfo(valid(device));
    check(gpupolicy_adapter_memory_info(device, &room, &total));
    size_t margin = room / 32 + (32 << 20);  // for what page edges waste
    *largest = std::max(*largest, room > margin ? room - margin : 0);
  }

  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex device) override {
    auto [room, total] = CUDAAllocator::getMemoryInfo(device);
    check(adjust_memory_info(device, room, total));
    return {room, total};
  }

  // Programs add what is reserved but not allocated to what is free, so that must not be in it already.
  gpupolicy_status adjust_memory_info(DeviceIndex device, size_t& room, size_t& total) {
    gpupolicy_status status = gpupolicy_adapter_memory_info(device, &room, &total);
    fractions_.note_total_told(device, total);
    caching::DeviceStats stats = getDeviceStats(device);
    int64_t unallocated = stats.reserved_bytes[kAll].current - stats.allocated_bytes[kAll].current;
    room -= std::clamp<int64_t>(unallocated, 0, room);
    return status;
  }

  double getMemoryFraction(DeviceIndex device) override { return fractions_.get(valid(device)); }

  void setMemoryFraction(double fraction, DeviceIndex device) override {
    fractions_.set(device, fraction, CUDAAllocator::getMemoryInfo(valid(device)).second);
  }

  // Statistics and snapshots

  caching::DeviceStats getDeviceStats(DeviceIndex device) override {
    if (forked) return {};
    caching::DeviceStats stats = live_.stats(valid(device));
    size_t charged = pool_stats_.fill(device, stats);
    if (foreign_.any()) foreign_.add_stats(device, charged, stats);
    return stats;
  }

  void resetAccumulatedStats(DeviceIndex device) override {
    if (forked) return;
    live_.reset_sums(valid(device));
    pool_stats_.reset_sums(device);
    if (foreign_.any()) previous_->resetAccumulatedStats(device);
  }

  void resetPeakStats(DeviceIndex device) override {
    if (forked) return;
    live_.reset_peaks(valid(device));
    pool_stats_.reset_peaks(device);
    if (foreign_.any()) previous_->resetPeakStats(device);
  }

  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override { return {}; }
  bool isHistoryEnabled() override { return history_.on(); }

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override { reports_.attach(std::move(observer)); }

  void setUserMetadata(const std::string& text) override { History::notes().metadata = text; }
  std::string getUserMetadata() override { return History::notes().metadata; }
  void pushCompileContext(std::string& region) override { History::notes().regions.push_back(region); }
  void popCompileContext() override { History::notes().leave_region(); }
  void recordAnnotation(const History::Fields& fields) override {
    if (history_.on()) history_.annotate(c10::cuda::current_device(), fields);
  }

#if GPUPOLICY_TORCH_MINOR >= 11
  caching::SnapshotInfo snapshot(MempoolId_t id, bool with_traces) override { return take_snapshot(id, with_traces); }

  void recordHistory(bool on, caching::CreateContextFn gather, size_t most, caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skip) override {
    std::vector<History::Action> skipped;
    for (const auto& action : skip) skipped.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
    history_.configure(on, gather, most, when, clear, std::move(skipped));
  }
#else
  caching::SnapshotInfo snapshot(MempoolId_t id) override { return take_snapshot(id, true); }

  void recordHistory(bool on, caching::CreateContextFn gather, size_t most, caching::RecordContext when,
                     bool clear) override {
    history_.configure(on, gather, most, when, clear, {});
  }
#endif

#if GPUPOLICY_TORCH_MINOR >= 12
  // The event is a setting of PyTorch's own allocator at work, so it never happens here.
  void attachOomRejectionObserver(caching::OomRejectionObserver) override {}
  History::Context getContextForPointer(const void* address) override { return history_.origin(address); }
#endif
#if GPUPOLICY_TORCH_MINOR >= 14
  bool supportsUserMetadata() override { return true; }
#endif

  // Private pools

  void beginAllocateToPool(DeviceIndex device, MempoolId_t id, std::function<bool(cudaStream_t)> filter) override {
    c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(valid(device));
    if (foreign_.has(id)) previous_->beginAllocateToPool(device, id, filter);  // first, as it may refuse
    graphs_.begin(device, id, std::move(filter), stream.stream(), streams_.keep(stream) ? stream.stream() : nullptr);
  }

  void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
    graphs_.end(device, id);
    if (foreign_.has(id)) previous_->endAllocateToPool(device, id);
  }

  void releasePool(DeviceIndex device, MempoolId_t id) override {
    if (forked) return;
    graphs_.release(device, id);
    if (foreign_.has(id)) previous_->releasePool(device, id);
  }

#if GPUPOLICY_TORCH_MINOR >= 13
  // The native backend must know of a capture, during which it may serve a foreign pool.
  void markCaptureBegin(DeviceIndex device) override { previous_->markCaptureBegin(device); }
  void markCaptureEnd(DeviceIndex device) override { previous_->markCaptureEnd(device); }
#endif

  int getPoolUseCount(DeviceIndex device, MempoolId_t id) override { return graphs_.users(device, id); }

  // Borrowing and splitting are hints about segments, which only a foreign pool has. Its memory is never lent.
  void setNoSplit(DeviceIndex device, MempoolId_t id) override {
    if (foreign_.has(id)) previous_->setNoSplit(device, id);
  }
#if GPUPOLICY_TORCH_MINOR >= 11
  using PoolAllocator = std::shared_ptr<CUDAAllocator>;
  void setUseOnOOM(DeviceIndex, MempoolId_t, bool) override {}
#else
  using PoolAllocator = CUDAAllocator*;
  void setUseOnOOM(DeviceIndex, MempoolId_t) override {}
#endif

  void createOrIncrefPool(DeviceIndex device, MempoolId_t id, PoolAllocator allocator) override {
    valid(device);
    if (allocator) foreign_.add(id);
    if (foreign_.has(id)) previous_->createOrIncrefPool(device, id, std::move(allocator));
    graphs_.retain_mem_pool(device, id);
  }

  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                const std::unordered_set<void*>& expected) override {
    Blocks live = live_in(graphs_.number(device, id));
    return live.size() == expected.size() &&
           std::all_of(live.begin(), live.end(), [&](const auto& entry) { return expected.count(entry.first); });
  }

  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t id) override {
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->id = id;
    checkpoint->live = live_in(graphs_.number(device, id));
    return checkpoint;
  }

  caching::CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                                  std::shared_ptr<caching::AllocatorState> state) override {
    auto checkpoint = std::dynamic_pointer_cast<Checkpoint>(state);
    TORCH_CHECK(checkpoint, "gpupolicy: the checkpoint is another allocator's");
    GraphNumber graph = graphs_.number(device, checkpoint->id);
    caching::CheckpointDelta delta;
    for (const auto& entry : live_in(graph)) {
      give_up(entry.first);
      delta.ptrs_freed.push_back(entry.first);
    }
    for (auto [address, block] : checkpoint->live) {
      block.graph = graph;
      if (!block.stream_lasts) block.stream = c10::cuda::getCurrentCUDAStream(device).stream();
      gpupolicy_request request = request_for(block);
      check(gpupolicy_alloc_at(&request, address));
      enter(address, block);
      delta.dataptrs_allocd.push_back(own(address, device));
    }
    return delta;
  }

  // Other devices and processes

  void enablePeerAccess(DeviceIndex reader, DeviceIndex owner) override {
    c10::cuda::CUDAGuard guard(reader);
    cudaError_t result = cudaDeviceEnablePeerAccess(owner, 0);
    if (result == cudaErrorPeerAccessAlreadyEnabled) {
      cudaGetLastError();
    } else {
      C10_CUDA_CHECK(result);
    }
    check(gpupolicy_allow_peer(owner, reader));  // mapped memory needs a grant of its own
  }

  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t size, cudaStream_t stream,
                          bool peers) override {
    if (peers || to_device == from_device) return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    C10_CUDA_CHECK(cudaMemcpy(to, from, size, cudaMemcpyDeviceToDevice));
  }

  caching::ShareableHandle shareIpcHandle(void* address) override {
    return foreign_.any() && !ipc::is_pooled(address) ? previous_->shareIpcHandle(address) : ipc::share(address);
  }

  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return ipc::is_ours(handle) ? ipc::open(handle) : previous_->getIpcDevPtr(std::move(handle));
  }

  // NCCL registers the segments that it hears of. Only foreign pools have any.
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    for (const char* hook : {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"}) {
      TORCH_CHECK(c10::utils::check_env(hook) != true,
                  "gpupolicy moves pages, so its memory cannot be registered with NCCL: unset ", hook,
                  ", and register a torch.cuda.MemPool that has NCCL's allocator. ", kLeaveOut);
    }
    if (previous_->name() == "native") previous_->attachAllocatorTraceTracker(std::move(tracker));
  }

 private:
  static constexpr const char* kLeaveOut = "Or leave \"torch\" out of gpupolicy.install(frameworks=[...]).";

  static c10::DataPtr own(void* address, DeviceIndex device) {
    return {address, address, delete_block, c10::Device(c10::kCUDA, device)};
  }

  DeviceIndex valid(DeviceIndex device) const {
    TORCH_CHECK(0 <= device && device < device_count_, "Invalid device argument ", int{device}, ": did you call init?");
    return device;
  }

  gpupolicy_request request_for(const Block& block) const {
    gpupolicy_request request{};
    request.struct_size = sizeof request;
    request.size = block.size;
    request.device = block.device;
    request.stream = block.stream;
    request.client = "torch";
    request.tag = tags.current();
    request.graph = Graphs::engine_name(block.graph);
    return request;
  }

  void* serve(size_t size, DeviceIndex device, cudaStream_t stream, bool stream_lasts) {
    Block block{size, stream, 0, device, stream_lasts};
    if (C10_UNLIKELY(graphs_.routing(device))) {
      block.graph = graphs_.route(device, stream);
      if (!block.graph) graphs_.close_abandoned(device);
    }
    gpupolicy_request request = request_for(block);
    void* address;
    gpupolicy_status status = gpupolicy_alloc(&request, &address);
    if (C10_UNLIKELY(status != GPUPOLICY_OK)) {
      if (status != GPUPOLICY_ERROR_OUT_OF_MEMORY) check(status);
      std::string report = gpupolicy_error();
      if (!scavenge(device)) refuse(block, report);
      return serve(size, device, stream, stream_lasts);
    }
    enter(address, block);
    return address;
  }

  bool is_foreign(DeviceIndex device, cudaStream_t stream) {
    return graphs_.routing(device) && foreign_.any() && foreign_.has(graphs_.id(graphs_.route(device, stream)));
  }

  template <typename Take>
  std::invoke_result_t<Take> serve_foreign(size_t size, DeviceIndex device, Take take) {
    gpupolicy_status status = foreign_.make_room(device, size);
    if (status == GPUPOLICY_ERROR_OUT_OF_MEMORY) refuse({size, nullptr, 0, device, true}, gpupolicy_error());
    check(status);
    auto settle = c10::make_scope_exit([&] { foreign_.settle(device); });
    try {
      return take();
    } catch (const c10::OutOfMemoryError&) {
      warn_unless_ok(gpupolicy_trim(device));  // the card may be full of the pool's cache
      return take();
    }
  }

  C10_NOINLINE bool give_up_foreign(void* address) {
    try {
      if (foreign_.any()) previous_->raw_delete(address);
    } catch (const c10::Error&) {
      return false;
    }
    return foreign_.any();
  }

  void enter(void* address, const Block& block) {
    live_.add(address, block);
    if (C10_UNLIKELY(reports_.wanted())) reports_.allocated(address, block);
  }

  // Has PyTorch let go of what it holds for nobody, and says whether there was any.
  C10_NOINLINE bool scavenge(DeviceIndex device) {
    if (graphs_.routing_anywhere(device_count_)) return false;  // these frees could break a capture
    // One of these drops the tensors that were sent to other processes, and that those have finished with.
    auto* callbacks = c10::FreeCudaMemoryCallbacksRegistry();
    size_t before = live_.allocated(device);
    for (const auto& name : callbacks->Keys()) callbacks->Create(name)->Execute();
    return foreign_.release_unused(device_count_, {0, 0}) || live_.allocated(device) < before;
  }

  C10_NOINLINE void refuse(const Block& block, const std::string& report) {
    auto [room, total] = CUDAAllocator::getMemoryInfo(block.device);
    reports_.refused(block, room, total);
    gpupolicy_adapter_memory_info(block.device, &room, &total);
    // Accelerate, Lightning and many scripts know the error by PyTorch's first words, and some read the size.
    using c10::CachingAllocator::format_size;
    TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ", format_size(block.size),
                     ". GPU ", int{block.device}, " has a total capacity of ", format_size(total), ".\n", report);
  }

  void free_in_pool(void* address, const Block& block) {
    if (C10_LIKELY(block.stream_lasts && !block.graph)) {
      warn_unless_ok(gpupolicy_free(block.device, address, block.stream));
      return;
    }
    // An external stream that is not current may have been destroyed, with work still queued.
    bool usable = block.stream_lasts || block.stream == c10::cuda::getCurrentCUDAStream(block.device).stream();
    // Programs use a graph's outputs on any stream. Once it is destroyed, nothing else keeps their pages.
    if (block.graph && !graphs_.lives(block.device, block.graph)) usable = false;
    if (usable) {
      warn_unless_ok(gpupolicy_free(block.device, address, block.stream));
    } else {
      // If the wait fails, as at exit, the block stays live: better lost than reused under a running kernel.
      gpupolicy_adapter_free_after_work(block.device, address, false);
    }
  }

  Blocks live_in(GraphNumber graph) {
    return live_.select([graph](const Block& block) { return block.graph == graph; });
  }

  caching::SnapshotInfo take_snapshot(MempoolId_t wanted, bool with_traces) {
    caching::SnapshotInfo snapshot = reports_.snapshot(wanted, with_traces ? device_count_.load() : 0);
    if (foreign_.has(wanted) || (foreign_.any() && wanted == MempoolId_t{0, 0})) {
      for (auto& segment : previous_->snapshot(wanted).segments) snapshot.segments.push_back(std::move(segment));
    }
    return snapshot;
  }

  CUDAAllocator* const previous_;
  std::atomic<int> device_count_{0};
  std::atomic<bool> caching_{true};
  LiveBlocks live_;
  Graphs graphs_;
  History history_;
  PoolStats pool_stats_;
  ForeignPools foreign_;
  Fractions fractions_;
  Streams streams_;
  Reports reports_{live_, graphs_, history_};
};

}  // namespace gpupolicy
