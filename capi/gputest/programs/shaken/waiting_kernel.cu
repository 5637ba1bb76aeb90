// A kernel spins until another one sets a flag, and that one is launched only after a line of input.
// The program counts the wrong words then, and again when its input ends.
#include <vector>

#include "check.cuh"

constexpr size_t kWords = 1 << 20, kBytes = kWords * sizeof(unsigned);

__global__ void set(volatile int *flag, int value) { *flag = value; }

__global__ void wait_then_fill(volatile int *flag, unsigned *data, unsigned seed) {
  while (!*flag) {
  }
  EACH(i, kWords) data[i] = seed + i;
}

void report(const unsigned *data, unsigned seed) {
  std::vector<unsigned> host(kWords);
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(host.data(), data, kBytes, cudaMemcpyDeviceToHost));
  size_t wrong = 0;
  for (size_t i = 0; i < kWords; i++) wrong += host[i] != seed + i;
  std::printf("{\"wrong\": %zu}\n", wrong);
  std::fflush(stdout);
}

void await_line() {
  for (int c = 0; c != '\n' && c != EOF;) c = std::getchar();
}

int main() {
  cudaStream_t waiter = new_stream(), releaser = new_stream();
  int *flag;
  unsigned *data;
  OK(cudaMalloc(&flag, sizeof *flag));
  OK(cudaMalloc(&data, kBytes));
  // Both run once beforehand, since loading a kernel may wait for those that are running.
  set<<<1, 1, 0, waiter>>>(flag, 1);
  wait_then_fill<<<1, 256, 0, waiter>>>(flag, data, 1);
  OK(cudaDeviceSynchronize());
  set<<<1, 1, 0, releaser>>>(flag, 0);
  OK(cudaDeviceSynchronize());

  wait_then_fill<<<1, 256, 0, waiter>>>(flag, data, 2);
  OK(cudaGetLastError());
  std::puts("ready");
  std::fflush(stdout);
  await_line();
  set<<<1, 1, 0, releaser>>>(flag, 1);
  report(data, 2);
  await_line();
  report(data, 2);
}
