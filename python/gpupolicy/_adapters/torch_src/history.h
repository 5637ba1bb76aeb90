// What torch.cuda.memory._record_memory_history collects for a snapshot.
#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "common.h"

namespace gpupolicy {

class History {
 public:
  using Action = caching::TraceEntry::Action;
  using Context = std::shared_ptr<c10::GatheredContext>;
  using Annotations = decltype(caching::SnapshotInfo::external_annotations);
  using Fields = std::vector<std::pair<std::string, std::string>>;

  // What a thread has said of the work that it is doing.
  struct Notes {
    std::string metadata;
    std::vector<std::string> regions;  // of torch.compile, the innermost last

    void leave_region() {
      if (!regions.empty()) regions.pop_back();
    }
  };

  // Never destroyed: a thread frees tensors after its other variables are gone.
  static Notes& notes() { return *(notes_ ? notes_ : notes_ = new Notes); }

  bool on() const { return on_.load(std::memory_order_relaxed); }

  void configure(bool on, caching::CreateContextFn gather, size_t most, caching::RecordContext when, bool clear,
                 std::vector<Action> skipped) {
    std::lock_guard guard(mutex_);
    gather_ = on ? gather : nullptr;
    when_ = when;
    most_ = std::max<size_t>(most, 1);
    skipped_ = std::move(skipped);
    if (!on || clear) {
      traces_.clear();
      annotations_.clear();
    }
    if (!on) origins_.clear();
    on_ = on;
  }

  void allocated(void* address, const Block& block, MempoolId_t pool) {
    Context context = gather(caching::RecordContext::STATE);
    std::lock_guard guard(mutex_);
    if (context) origins_[address] = context;
    append(Action::ALLOC, address, block, pool, context);
  }

  void freed(void* address, const Block& block, MempoolId_t pool) {
    Context context = gather(caching::RecordContext::ALL);
    std::lock_guard guard(mutex_);
    auto origin = origins_.extract(address);
    if (!context && origin) context = origin.mapped();
    append(Action::FREE_REQUESTED, address, block, pool, context);
    append(Action::FREE_COMPLETED, address, block, pool, context);
  }

  // PyTorch keeps the card's free memory in the place of this entry's address.
  void refused(size_t card_free, const Block& block) {
    Context context = gather(caching::RecordContext::ALLOC);
    std::lock_guard guard(mutex_);
    append(Action::OOM, reinterpret_cast<void*>(card_free), block, {0, 0}, context);
  }

  void annotate(DeviceIndex device, const Fields& fields) {
    std::lock_guard guard(mutex_);
    while (annotations_.size() >= most_) annotations_.pop_front();
    auto& annotation = annotations_.emplace_back(device, 0);
    annotation.time_.t_ = microseconds_now();
    for (const auto& [name, value] : fields) annotation.recordUserMetadata(name, value);
  }

  Annotations annotations() {
    std::lock_guard guard(mutex_);
    return {annotations_.begin(), annotations_.end()};
  }

  Context origin(const void* address) {
    std::lock_guard guard(mutex_);
    auto found = origins_.find(address);
    return found == origins_.end() ? nullptr : found->second;
  }

  std::vector<caching::TraceEntry> trace(DeviceIndex device) {
    std::lock_guard guard(mutex_);
    return {traces_[device].begin(), traces_[device].end()};
  }

 private:
  // Gathering a stack takes the GIL, so it must not run under the mutex.
  Context gather(caching::RecordContext level) {
    caching::CreateContextFn gather = gather_;
    return gather && when_ >= level ? gather() : nullptr;
  }

  void append(Action action, void* address, const Block& block, MempoolId_t pool, const Context& context) {
    if (std::find(skipped_.begin(), skipped_.end(), action) != skipped_.end()) return;
    auto& trace = traces_[block.device];
    while (trace.size() >= most_) trace.pop_front();
    trace.emplace_back(action, block.device, reinterpret_cast<size_t>(address), block.size, block.stream, pool, 0,
                       when_ >= caching::RecordContext::ALLOC ? context : nullptr);
    trace.back().time_.t_ = microseconds_now();
    trace.back().compile_context_ = notes_ && !notes_->regions.empty() ? notes_->regions.back() : "N/A";
    if (notes_) trace.back().user_metadata_ = notes_->metadata;
  }

  static int64_t microseconds_now() {
    auto now = std::chrono::system_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
  }

  static inline thread_local Notes* notes_ = nullptr;

  std::atomic<bool> on_{false};
  std::atomic<caching::CreateContextFn> gather_{nullptr};
  std::atomic<caching::RecordContext> when_{caching::RecordContext::NEVER};

  std::mutex mutex_;  // guards the rest
  size_t most_ = 1;
  std::vector<Action> skipped_;
  std::unordered_map<DeviceIndex, std::deque<caching::TraceEntry>> traces_;
  std::deque<Annotations::value_type> annotations_;
  std::unordered_map<const void*, Context> origins_;
};

}  // namespace gpupolicy
