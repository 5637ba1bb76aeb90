// PyTorch reads its options when it first needs one, and asserts that a backend named there is the one in place.
#pragma once

#include <c10/util/ScopeExit.h>

#include <cstring>

#include "common.h"

namespace gpupolicy::backend_option {

// The name that the adapter answers to meanwhile.
inline thread_local const char* alias = nullptr;

// Has PyTorch read its options now, if they name a backend.
inline void settle() {
  const char* options = std::getenv("PYTORCH_CUDA_ALLOC_CONF");
  if (!options) options = std::getenv("PYTORCH_ALLOC_CONF");
  if (!options || !std::strstr(options, "backend")) return;
  alias = std::strstr(options, "cudaMallocAsync") ? "cudaMallocAsync" : "native";
  auto drop_alias = c10::make_scope_exit([] { alias = nullptr; });
  c10::CachingAllocator::AcceleratorAllocatorConfig::instance();
  caching::CUDAAllocatorConfig::instance();
}

}  // namespace gpupolicy::backend_option
