#include <cstdio>
#include <cstdlib>

#define OK(call)                                                                           \
  if (cudaError_t status = (call)) {                                                       \
    std::fprintf(stderr, "line %d: %s: %s\n", __LINE__, #call, cudaGetErrorName(status)); \
    std::_Exit(1);                                                                         \
  }

#define EACH(i, count) for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += gridDim.x * blockDim.x)

inline cudaStream_t new_stream() {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}
