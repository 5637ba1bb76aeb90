// The adapter's entry points. It is compiled on the user's machine, against the PyTorch
// that is installed, with GPUPOLICY_TORCH_MINOR set to the N of its version 2.N.
#include <pthread.h>

#include "allocator.h"

namespace gpupolicy {

// Never destroyed: tensors are freed until the process ends.
static Allocator* instance = nullptr;

void delete_block(void* address) {
  if (!instance->give_up(address)) TORCH_WARN("gpupolicy: ", address, " was freed twice");
}

static std::string obstacle() {
  caching::CUDAAllocator* current = caching::get();
  if (current == instance) return "";
  if (current->name() != "native" && current->name() != "cudaMallocAsync") {
    return "PyTorch already has a custom allocator (" + current->name() +
           "): remove the call of torch.cuda.memory.change_current_allocator.";
  }
  for (int device = 0; current->initialized() && device < c10::cuda::device_count(); device++) {
    caching::DeviceStats stats = current->getDeviceStats(device);
    if (stats.allocated_bytes[kAll].peak > 0 || stats.reserved_bytes[kAll].current > 0) {
      return "PyTorch has already allocated on GPU " + std::to_string(device) +
             ": call gpupolicy.install() before the first CUDA tensor is made, or use `gpupolicy run`.";
    }
  }
  backend_option::settle();
  return "";
}

}  // namespace gpupolicy

#pragma GCC visibility push(default)
extern "C" {

// Why the allocator cannot be replaced, or the empty string. It changes nothing.
const char* gpupolicy_torch_obstacle() {
  thread_local std::string reason;
  try {
    reason = gpupolicy::obstacle();
  } catch (const std::exception& error) {
    reason = std::string("PyTorch's allocator cannot be inspected: ") + error.what();
  }
  return reason.c_str();
}

void gpupolicy_torch_install() {
  using namespace gpupolicy;
  if (!instance) {
    instance = new Allocator(caching::get());
    pthread_atfork(nullptr, nullptr, [] { forked = instance->initialized(); });
  }
  caching::allocator.store(instance);
  c10::SetAllocator(c10::kCUDA, instance);  // where torch.accelerator looks
}

gpupolicy_status gpupolicy_torch_memory_info(int device, size_t* free, size_t* total) {
  if (gpupolicy::caching::get() != gpupolicy::instance) return GPUPOLICY_OK;  // the program has put in its own
  return gpupolicy::instance->adjust_memory_info(static_cast<c10::DeviceIndex>(device), *free, *total);
}

void gpupolicy_torch_set_tag(const char* name) { gpupolicy::instance->tags.set(name); }
}
#pragma GCC visibility pop
