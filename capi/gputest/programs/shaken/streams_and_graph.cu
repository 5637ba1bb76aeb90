// Three threads allocate, copy and launch, while the main one replays a graph. Each round prints their sums.
#include <poll.h>

#include <numeric>
#include <thread>
#include <vector>

#include "check.cuh"

constexpr size_t kWords = 1 << 20, kBytes = kWords * sizeof(unsigned);
constexpr int kThreads = 3, kLeastRounds = 4;

__global__ void fill(unsigned *data) { EACH(i, kWords) data[i] = i * 2654435761u; }

__global__ void mix(unsigned *data, const unsigned *with) { EACH(i, kWords) data[i] = data[i] * 1664525u + with[i]; }

// A kernel may reach memory that none of its arguments names.
__global__ void mix_indirectly(unsigned *data, unsigned *const *with) { EACH(i, kWords) data[i] ^= (*with)[i] >> 3; }

unsigned long long sum(const unsigned *data, cudaStream_t stream) {
  std::vector<unsigned> host(kWords);
  OK(cudaMemcpyAsync(host.data(), data, kBytes, cudaMemcpyDeviceToHost, stream));
  OK(cudaStreamSynchronize(stream));
  return std::accumulate(host.begin(), host.end(), 0ull);
}

unsigned long long work(int seed, const unsigned *kept, cudaStream_t stream) {
  std::vector<unsigned> host(kWords, seed);
  unsigned *data;
  OK(cudaMalloc(&data, kBytes));
  OK(cudaMemcpyAsync(data, host.data(), kBytes, cudaMemcpyHostToDevice, stream));
  for (int turn = 0; turn < 20; turn++) {
    unsigned *scratch;
    OK(cudaMallocAsync(&scratch, kBytes, stream));
    OK(cudaMemcpyAsync(scratch, kept, kBytes, cudaMemcpyDeviceToDevice, stream));
    OK(cudaMemsetAsync(scratch, turn, kBytes / 4, stream));
    mix<<<64, 256, 0, stream>>>(data, scratch);
    OK(cudaGetLastError());
    OK(cudaFreeAsync(scratch, stream));
  }
  unsigned long long total = sum(data, stream);
  OK(cudaFree(data));
  return total;
}

cudaGraphExec_t capture(unsigned *data, const unsigned *kept, unsigned *const *table, cudaStream_t stream) {
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  mix<<<64, 256, 0, stream>>>(data, kept);
  mix_indirectly<<<64, 256, 0, stream>>>(data, table);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&runnable, graph, 0));
  return runnable;
}

bool input_ended() {
  pollfd input{0, POLLIN, 0};
  return poll(&input, 1, 0) > 0;
}

int main() {
  cudaStream_t own = new_stream(), streams[kThreads] = {new_stream(), cudaStreamPerThread, cudaStreamLegacy};
  unsigned *kept, *hidden, *replayed, **table;
  OK(cudaMalloc(&kept, kBytes));
  OK(cudaMalloc(&hidden, 8 * kBytes));
  OK(cudaMalloc(&replayed, kBytes));
  OK(cudaMalloc(&table, sizeof hidden));
  OK(cudaMemcpy(table, &hidden, sizeof hidden, cudaMemcpyHostToDevice));
  fill<<<64, 256>>>(kept);
  fill<<<64, 256>>>(hidden);
  OK(cudaDeviceSynchronize());
  cudaGraphExec_t graph = capture(replayed, kept, table, own);

  for (int round = 0; round < kLeastRounds || !input_ended(); round++) {
    unsigned long long sums[kThreads];
    std::vector<std::thread> threads;
    for (int t = 0; t < kThreads; t++) threads.emplace_back([&, t] { sums[t] = work(t, kept, streams[t]); });
    OK(cudaMemsetAsync(replayed, 1, kBytes, own));
    for (int turn = 0; turn < 20; turn++) OK(cudaGraphLaunch(graph, own));
    unsigned long long total = sum(replayed, own);
    for (auto &thread : threads) thread.join();
    std::printf("{\"results\": [%llu, %llu, %llu, %llu]}\n", total, sums[0], sums[1], sums[2]);
    std::fflush(stdout);
  }
}
