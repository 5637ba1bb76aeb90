// Times a cached allocate and free pair through the C API, beside PyTorch's allocator and
// cudaMallocAsync: 1,024 live blocks of 512 B to 8 MiB, the same requests for each, on one
// thread and on eight with a stream each, and spaced out as a program's are. The contenders take turns.
// It prints one JSON line for each round: the wall time of a pair, so the inverse of throughput.
#include <c10/cuda/CUDACachingAllocator.h>
#include <cuda_runtime.h>
#include <gpupolicy.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

constexpr int kLive = 1024, kPairs = 80'000, kWarmRounds = 2, kRounds = 9;

void check(bool ok, const char* why) {
  if (!ok) {
    std::fprintf(stderr, "pair: %s\n", why);
    std::exit(1);
  }
}

struct Allocator {
  const char* name;
  void* (*alloc)(size_t, cudaStream_t);
  void (*release)(void*, cudaStream_t);
};

const Allocator kAllocators[] = {
    {"PyTorch", [](size_t size, cudaStream_t stream) { return caching::raw_alloc_with_stream(size, stream); },
     [](void* ptr, cudaStream_t) { caching::raw_delete(ptr); }},
    {"gpupolicy",
     [](size_t size, cudaStream_t stream) {
       gpupolicy_request request{};
       request.struct_size = sizeof request;
       request.size = size;
       request.stream = stream;
       request.client = "torch";
       void* ptr;
       if (gpupolicy_alloc(&request, &ptr) != GPUPOLICY_OK) check(false, gpupolicy_error());
       return ptr;
     },
     [](void* ptr, cudaStream_t stream) {
       if (gpupolicy_free(0, ptr, stream) != GPUPOLICY_OK) check(false, gpupolicy_error());
     }},
    // Under `gpupolicy run` this is the interposer's cost.
    {"cudaMallocAsync",
     [](size_t size, cudaStream_t stream) {
       void* ptr;
       check(cudaMallocAsync(&ptr, size, stream) == cudaSuccess, "cudaMallocAsync failed");
       return ptr;
     },
     [](void* ptr, cudaStream_t stream) { check(cudaFreeAsync(ptr, stream) == cudaSuccess, "cudaFreeAsync failed"); }},
};

// One thread's share of a round. It starts its pairs when every thread has its live blocks.
void work(const Allocator& allocator, cudaStream_t stream, int number, int threads, std::atomic<int>& ready,
          std::atomic<int>& done, std::chrono::steady_clock::time_point times[2]) {
  check(cudaSetDevice(0) == cudaSuccess, "no GPU");
  std::mt19937 random(1 + number);
  auto size = [&] { return size_t(std::exp2(std::uniform_real_distribution<>(9, 23)(random))); };
  std::vector<void*> live(kLive / threads);
  for (auto& ptr : live) ptr = allocator.alloc(size(), stream);
  std::vector<std::pair<int, size_t>> steps(kPairs / threads);
  for (auto& step : steps) step = {random() % live.size(), size()};
  if (++ready == threads) times[0] = std::chrono::steady_clock::now();
  while (ready < threads) std::this_thread::yield();
  for (auto [slot, bytes] : steps) {
    allocator.release(live[slot], stream);
    live[slot] = allocator.alloc(bytes, stream);
  }
  if (++done == threads) times[1] = std::chrono::steady_clock::now();
  for (auto ptr : live) allocator.release(ptr, stream);
}

double time_round(const Allocator& allocator, const std::vector<cudaStream_t>& streams) {
  std::atomic<int> ready{0}, done{0};
  std::chrono::steady_clock::time_point times[2];
  std::vector<std::thread> threads;
  for (size_t i = 0; i < streams.size(); i++) {
    threads.emplace_back([&, i] { work(allocator, streams[i], i, streams.size(), ready, done, times); });
  }
  for (auto& thread : threads) thread.join();
  return std::chrono::duration<double, std::nano>(times[1] - times[0]).count() / kPairs;
}

// Between two requests a program does other work, during which a runtime may go to sleep.
double time_spaced_round(const Allocator& allocator, const std::vector<cudaStream_t>& streams) {
  using Clock = std::chrono::steady_clock;
  constexpr int kSpacedPairs = 400;
  Clock::duration inside{};
  for (int i = 0; i < kSpacedPairs; i++) {
    auto start = Clock::now();
    allocator.release(allocator.alloc(4096, streams[0]), streams[0]);
    auto end = Clock::now();
    inside += end - start;
    while (Clock::now() - end < std::chrono::microseconds(200)) {
    }
  }
  return std::chrono::duration<double, std::nano>(inside).count() / kSpacedPairs;
}

void measure(const char* name, int threads, decltype(time_round)* timer) {
  std::vector<cudaStream_t> streams(threads);
  for (auto& stream : streams) {
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess, "no stream");
    if (gpupolicy_keep_stream(0, stream) != GPUPOLICY_OK) check(false, gpupolicy_error());
  }
  for (int round = -kWarmRounds; round < kRounds; round++) {
    for (const Allocator& allocator : kAllocators) {
      double took = timer(allocator, streams);
      if (round < 0) continue;
      std::printf("{\"measure\": \"cached pair from C, %s\", \"contender\": \"%s\", \"value\": %.1f}\n", name,
                  allocator.name, took);
    }
  }
}

}  // namespace

int main() {
  check(cudaFree(nullptr) == cudaSuccess, "no GPU");
  caching::init(c10::cuda::device_count());
  measure("200 us apart", 1, time_spaced_round);
  measure("1 thread", 1, time_round);
  measure("8 threads", 8, time_round);
}
