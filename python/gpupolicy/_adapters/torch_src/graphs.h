// PyTorch's private pools, which hold the memory of CUDA graphs and of torch.cuda.MemPool.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>

#include "common.h"

namespace gpupolicy {

class Graphs {
 public:
  // The engine's name for a graph, apart from those of other callers.
  static uint64_t engine_name(GraphNumber graph) { return graph ? uint64_t{'T'} << 56 | graph : 0; }

  // Whether some allocations go to a private pool.
  bool routing(DeviceIndex device) const { return route_counts_[device].load(std::memory_order_acquire) > 0; }

  bool routing_anywhere(int device_count) const {
    return std::any_of(route_counts_, route_counts_ + device_count, [](const auto& count) { return count > 0; });
  }

  // The graph that an allocation by this thread belongs to. The latest route wins.
  GraphNumber route(DeviceIndex device, cudaStream_t stream) {
    std::lock_guard guard(mutex_);
    for (auto route = routes_.rbegin(); route != routes_.rend(); ++route) {
      if (route->key.first != device || !route->filter(stream)) continue;
      if (!route->open && route->may_capture) check(gpupolicy_begin_capture(device));
      route->open = route->may_capture;
      return route->graph;
    }
    return 0;
  }

  // PyTorch does not say which routes are for a capture, so each counts as one until it proves
  // otherwise. stream is the one that a capture would be on, and lasting is that too if it lasts.
  void begin(DeviceIndex device, MempoolId_t id, std::function<bool(cudaStream_t)> filter, cudaStream_t stream,
             cudaStream_t lasting) {
    std::lock_guard guard(mutex_);
    Key key{device, id};
    // A capture's filter accepts nothing until the capture has begun. That of use_mem_pool does.
    auto pool = pools_.find(key);
    bool may_capture = pool == pools_.end() || !pool->second.is_mem_pool || !filter(stream) || is_capturing(stream);
    if (may_capture) check(gpupolicy_begin_capture(device));
    routes_.push_back(
        {key, retain_locked(key), std::move(filter), std::this_thread::get_id(), lasting, may_capture, may_capture});
    route_counts_[device]++;
  }

  void end(DeviceIndex device, MempoolId_t id) {
    std::lock_guard guard(mutex_);
    // Several threads may be using one pool, and a capture may be ended by another than began it.
    auto route = routes_.end();
    auto is_own = [](auto r) { return r->thread == std::this_thread::get_id(); };
    for (auto r = routes_.begin(); r != routes_.end(); ++r) {
      if (r->key == Key{device, id} && (route == routes_.end() || is_own(r))) route = r;
    }
    TORCH_CHECK(route != routes_.end(), "gpupolicy: nothing is allocated to pool (", id.first, ", ", id.second, ")");
    end_locked(route);
  }

  // PyTorch never ends the route of a capture that failed, and the pool would stay wary for good.
  // Only the thread that began one knows that it is not just about to start.
  void close_abandoned(DeviceIndex device) {
    std::lock_guard guard(mutex_);
    for (Route& route : routes_) {
      bool ours = route.key.first == device && route.thread == std::this_thread::get_id();
      if (ours && route.open && route.stream && !route.filter(route.stream)) close(route);
    }
  }

  void retain_mem_pool(DeviceIndex device, MempoolId_t id) {
    std::lock_guard guard(mutex_);
    retain_locked({device, id});
    pools_[{device, id}].is_mem_pool = true;
  }

  void release(DeviceIndex device, MempoolId_t id) {
    std::unique_lock guard(mutex_);
    auto pool = pools_.find({device, id});
    if (pool == pools_.end() || --pool->second.users > 0) return;
    auto route = std::find_if(routes_.begin(), routes_.end(), [&](auto& r) { return r.key == pool->first; });
    if (route != routes_.end()) end_locked(route);
    GraphNumber graph = pool->second.graph;
    pools_.erase(pool);
    guard.unlock();
    // A replay may still be queued, on any stream. If the wait fails, as at exit, the memory stays the graph's.
    gpupolicy_adapter_release_graph_after_work(device, engine_name(graph));
  }

  bool lives(DeviceIndex device, GraphNumber graph) {
    std::lock_guard guard(mutex_);
    auto pool = pools_.find({device, ids_[graph - 1]});
    return pool != pools_.end() && pool->second.graph == graph;
  }

  int users(DeviceIndex device, MempoolId_t id) {
    std::lock_guard guard(mutex_);
    auto pool = pools_.find({device, id});
    return pool == pools_.end() ? 0 : pool->second.users;
  }

  GraphNumber number(DeviceIndex device, MempoolId_t id) {
    std::lock_guard guard(mutex_);
    auto pool = pools_.find({device, id});
    TORCH_CHECK(pool != pools_.end(), "gpupolicy: there is no pool (", id.first, ", ", id.second, ")");
    return pool->second.graph;
  }

  MempoolId_t id(GraphNumber graph) {
    if (!graph) return {0, 0};
    std::lock_guard guard(mutex_);
    return ids_[graph - 1];
  }

 private:
  using Key = std::pair<DeviceIndex, MempoolId_t>;
  struct Pool {
    GraphNumber graph = 0;
    int users = 0;
    bool is_mem_pool = false;
  };
  struct Route {
    Key key;
    GraphNumber graph;
    std::function<bool(cudaStream_t)> filter;
    std::thread::id thread;  // that began it
    cudaStream_t stream;
    bool may_capture;
    bool open;  // the pool counts it as a capture
  };

  static bool is_capturing(cudaStream_t stream) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    if (stream) C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
    return status != cudaStreamCaptureStatusNone;
  }

  // An id that comes back after its release gets a new number: blocks of the old one may live on.
  GraphNumber retain_locked(const Key& key) {
    Pool& pool = pools_[key];
    if (pool.users++ == 0) {
      ids_.push_back(key.second);
      pool.graph = static_cast<GraphNumber>(ids_.size());
    }
    return pool.graph;
  }

  void end_locked(std::vector<Route>::iterator route) {
    DeviceIndex device = route->key.first;
    close(*route);
    routes_.erase(route);
    route_counts_[device]--;
  }

  static void close(Route& route) {
    if (std::exchange(route.open, false)) warn_unless_ok(gpupolicy_end_capture(route.key.first));
  }

  std::mutex mutex_;  // guards the rest, and changes to route_counts_
  std::map<Key, Pool> pools_;
  std::vector<MempoolId_t> ids_;  // by number
  std::vector<Route> routes_;
  std::atomic<int> route_counts_[kMaxDevices] = {};
};

// The live blocks of one private pool, which torch.compile goes back to when it records a new branch.
struct Checkpoint : caching::AllocatorState {
  MempoolId_t id;
  Blocks live;
};

}  // namespace gpupolicy
