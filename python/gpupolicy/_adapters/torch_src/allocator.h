// PyTorch's CUDA allocator, served by the pool.
//
// A cached allocation costs one call into the pool and one entry in LiveBlocks. Everything
// else sits behind a flag that is normally false.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>

#include <map>
#include <set>

#include "foreign_pools.h"
#include "graphs.h"
#include "history.h"
#include "live_blocks.h"
#include "pool_stats.h"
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

  std::string name() override { return "gpupolicy"; }
  bool initialized() override { return device_count_ > 0; }

  void init(int device_count) override {
    previous_->init(device_count);  // it goes on opening other processes' tensors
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
      address = serve(size, device, handle, !handle || keep(stream));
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
    return serve(size, device, stream, !stream || kept(device, stream));
  }

  void raw_delete(void* address) override { TORCH_CHECK(give_up(address), "invalid device pointer: ", address); }
  c10::DeleterFnPtr raw_deleter() const override { return delete_block; }

  bool give_up(void* address) {
    if (!address || C10_UNLIKELY(forked)) return true;
    Block block;
    if (!live_.remove(address, block)) return give_up_foreign(address);
    if (C10_UNLIKELY(observed())) report_free(address, block);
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
    if (!handle && stream.device_index() != data.device().index()) handle = follower_of_default(stream.device_index());
    DeviceIndex device = live_.device_if_foreign(data.get(), handle);
    if (device < 0) return;
    if (handle && stream.device_index() == device) keep(stream);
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
    if (foreign_.any() && !forked && (id == MempoolId_t{0, 0} || foreign_.has(id))) {
      previous_->emptyCache(id);
      for (int device = 0; device < device_count_; device++) foreign_.settle(device);
    }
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
    totals_told_[device] = total;
    size_t held = totals_of(device).held;
    room -= std::min(room, held - std::min(held, live_.allocated(device)));
    return status;
  }

  double getMemoryFraction(DeviceIndex device) override {
    std::lock_guard guard(mutex_);
    return fractions_.try_emplace(valid(device), 1).first->second;
  }

  void setMemoryFraction(double fraction, DeviceIndex device) override {
    TORCH_CHECK(0 <= fraction && fraction <= 1, "invalid fraction: ", fraction, ". Please set within [0, 1].");
    constexpr size_t kPage = 2 << 20;
    size_t total = CUDAAllocator::getMemoryInfo(valid(device)).second;
    // A program that was told the limit as the total has worked its fraction out from that.
    if (size_t told = totals_told_[device]) total = told;
    size_t pages = static_cast<size_t>(fraction * total) / kPage;
    std::lock_guard guard(mutex_);
    check(gpupolicy_adapter_set_limit(device, fraction < 1 ? std::max<size_t>(pages, 1) * kPage : 0));
    fractions_[device] = fraction;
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

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    std::lock_guard guard(mutex_);
    refusal_observers_.push_back(std::move(observer));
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
#endif

  // Private pools

  void beginAllocateToPool(DeviceIndex device, MempoolId_t id, std::function<bool(cudaStream_t)> filter) override {
    c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(valid(device));
    graphs_.begin(device, id, filter, stream.stream(), keep(stream) ? stream.stream() : nullptr);
    if (foreign_.has(id)) previous_->beginAllocateToPool(device, id, std::move(filter));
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

  caching::ShareableHandle shareIpcHandle(void*) override {
    TORCH_CHECK(false, "a CUDA tensor in gpupolicy's pool cannot be shared with another process: send tensor.cpu(). ",
                kLeaveOut);
  }

  std::shared_ptr<void> getIpcDevPtr(std::string handle) override { return previous_->getIpcDevPtr(std::move(handle)); }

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
      if (status == GPUPOLICY_ERROR_OUT_OF_MEMORY) refuse(block);
      check(status);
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
    if (status == GPUPOLICY_ERROR_OUT_OF_MEMORY) refuse({size, nullptr, 0, device, true});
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
    if (C10_UNLIKELY(observed())) report_alloc(address, block);
  }

  C10_NOINLINE void refuse(const Block& block) {
    std::string report = gpupolicy_error();
    live_.count_refusal(block.device);
    auto [card_free, card_total] = CUDAAllocator::getMemoryInfo(block.device);
    if (history_.on()) history_.refused(card_free, block);
    c10::reportOutOfMemoryToProfiler(block.size, live_.allocated(block.device), totals_of(block.device).held,
                                     c10::Device(c10::kCUDA, block.device));
    std::unique_lock guard(mutex_);
    auto observers = refusal_observers_;
    guard.unlock();
    for (const auto& observer : observers) observer(block.device, block.size, card_total, card_free);
    // Accelerate, Lightning and many scripts know the error by its first words.
    TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. ", report);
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

  // Tells the pool that a stream lasts, if it is one of PyTorch's own: those have odd ids.
  bool keep(c10::cuda::CUDAStream stream) {
    if (stream.id() % 2 == 0) return false;
    thread_local cudaStream_t latest = nullptr;
    cudaStream_t handle = stream.stream();
    if (handle != latest) {
      if (!kept(stream.device_index(), handle)) {
        check(gpupolicy_keep_stream(stream.device_index(), handle));
        std::lock_guard guard(mutex_);
        kept_streams_.emplace(stream.device_index(), handle);
      }
      latest = handle;
    }
    return true;
  }

  bool kept(DeviceIndex device, cudaStream_t stream) {
    std::lock_guard guard(mutex_);
    return kept_streams_.count({device, stream});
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

  Blocks live_in(GraphNumber graph) {
    return live_.select([graph](const Block& block) { return block.graph == graph; });
  }

  bool observed() const { return history_.on() || c10::impl::GPUTrace::get_trace() || c10::memoryProfilingEnabled(); }

  C10_NOINLINE void report_alloc(void* address, const Block& block) {
    if (history_.on()) history_.allocated(address, block, graphs_.id(block.graph));
    if (auto* python = c10::impl::GPUTrace::get_trace()) {
      (*python)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(address));
    }
    report_to_profiler(address, rounded(block.size), block.device);
  }

  C10_NOINLINE void report_free(void* address, const Block& block) {
    if (history_.on()) history_.freed(address, block, graphs_.id(block.graph));
    if (auto* python = c10::impl::GPUTrace::get_trace()) {
      (*python)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(address));
    }
    report_to_profiler(address, -static_cast<int64_t>(rounded(block.size)), block.device);
  }

  void report_to_profiler(void* address, int64_t change, DeviceIndex device) {
    if (!c10::memoryProfilingEnabled()) return;
    c10::reportMemoryUsageToProfiler(address, change, live_.allocated(device), totals_of(device).held,
                                     c10::Device(c10::kCUDA, device));
  }

  // The pool has no segments, so each live block is shown as one.
  caching::SnapshotInfo take_snapshot(MempoolId_t wanted, bool with_traces) {
    caching::SnapshotInfo snapshot{};
    for (const auto& [address, block] : live_.select([](const Block&) { return true; })) {
      MempoolId_t pool = graphs_.id(block.graph);
      if (wanted != MempoolId_t{0, 0} && wanted != pool) continue;
      caching::SegmentInfo& segment = snapshot.segments.emplace_back();
      caching::BlockInfo& whole = segment.blocks.emplace_back();
      segment.device = block.device;
      segment.address = reinterpret_cast<size_t>(address);
      segment.stream = block.stream;
      segment.is_large = is_large(block.size);
      segment.owner_private_pool_id = pool;
      segment.total_size = segment.allocated_size = segment.active_size = whole.size = rounded(block.size);
      segment.requested_size = whole.requested_size = block.size;
      segment.context_when_allocated = whole.context_when_allocated = history_.origin(address);
      whole.allocated = whole.active = true;
    }
    if (foreign_.has(wanted) || (foreign_.any() && wanted == MempoolId_t{0, 0})) {
      for (auto& segment : previous_->snapshot(wanted).segments) snapshot.segments.push_back(std::move(segment));
    }
    for (int device = 0; with_traces && device < device_count_; device++) {
      snapshot.device_traces.push_back(history_.trace(device));
    }
    snapshot.config_metadata.max_split_size = SIZE_MAX;
    return snapshot;
  }

  CUDAAllocator* const previous_;
  std::atomic<int> device_count_{0};
  std::atomic<bool> caching_{true};
  std::atomic<size_t> totals_told_[kMaxDevices] = {};
  LiveBlocks live_;
  Graphs graphs_;
  History history_;
  PoolStats pool_stats_;
  ForeignPools foreign_;

  std::mutex mutex_;  // guards the rest
  std::set<std::pair<DeviceIndex, cudaStream_t>> kept_streams_;
  std::map<DeviceIndex, cudaStream_t> followers_;
  std::map<DeviceIndex, double> fractions_;
  std::vector<caching::OutOfMemoryObserver> refusal_observers_;
};

}  // namespace gpupolicy
