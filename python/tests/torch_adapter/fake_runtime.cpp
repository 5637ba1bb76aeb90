// As much of the CUDA runtime as PyTorch's core needs, on top of the fake driver.
// The real runtime cannot run there, as it uses the driver's private tables.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>

namespace {

thread_local int current = 0;

cudaError_t result(CUresult code) { return static_cast<cudaError_t>(code); }

CUcontext context_of(int device) {
  CUcontext context = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, device);
  return context;
}

void enter() { cuCtxSetCurrent(context_of(current)); }

}  // namespace

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  cuInit(0);
  return result(cuDeviceGetCount(count));
}

cudaError_t cudaDriverGetVersion(int* version) { return result(cuDriverGetVersion(version)); }

cudaError_t cudaGetDevice(int* device) {
  *device = current;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  current = device;
  enter();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  std::memset(properties, 0, sizeof *properties);
  properties->major = 9;
  return result(cuDeviceTotalMem(&properties->totalGlobalMem, device));
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  enter();
  return result(cuMemGetInfo(free, total));
}

cudaError_t cudaMalloc(void** address, size_t size) {
  enter();
  return result(cuMemAlloc(reinterpret_cast<CUdeviceptr*>(address), size));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* address) {
  enter();
  return result(cuIpcGetMemHandle(reinterpret_cast<CUipcMemHandle*>(handle), CUdeviceptr(address)));
}

cudaError_t cudaDeviceSynchronize() {
  enter();
  return result(cuCtxSynchronize());
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  enter();
  return result(cuCtxEnablePeerAccess(context_of(peer), flags));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  enter();
  return result(cuStreamCreateWithPriority(stream, flags, priority));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  enter();
  return result(cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus*>(status)));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t stream) {
  enter();
  return result(cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), size, stream));
}

// The real one goes through the host where the devices are no peers. Here, both are the host's memory.
cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size, cudaStream_t) {
  cudaError_t status = cudaDeviceSynchronize();
  std::memcpy(to, from, size);
  return status;
}
