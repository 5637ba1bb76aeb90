// Under a green context the null stream is that context's own, and is not ordered with the
// primary context's. The pool can tell only on a thread where that context is current, and
// it may look at a freed block much later, from another. So each new context is shown to it.
#pragma once

#include <dlfcn.h>

#include "common.h"

namespace gpupolicy {

// For a device that has a block, so that the driver is loaded.
inline void* current_context() {
  static const auto get = [] {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return reinterpret_cast<int (*)(void**)>(driver ? dlsym(driver, "cuCtxGetCurrent") : nullptr);
  }();
  void* context = nullptr;
  return get && get(&context) == 0 ? context : nullptr;
}

// Called whenever a block meets the null stream, and before the pool hears of its free.
inline void show_null_stream(DeviceIndex device) {
  thread_local void* shown[kMaxDevices] = {};
  void* context = current_context();
  if (C10_UNLIKELY(context != shown[device]) && gpupolicy_adapter_notice_capture(device, nullptr) == GPUPOLICY_OK) {
    shown[device] = context;
  }
}

}  // namespace gpupolicy
