// The handles by which torch.multiprocessing passes tensors to other processes.
#pragma once

#include <memory>
#include <string>

#include "common.h"

namespace gpupolicy::ipc {

// PyTorch's own handles are a version, a kind and the driver's handle. Ours have a version that it
// refuses, so that a receiver without gpupolicy never gives a ticket to the driver.
constexpr char kHead[] = {'g', 'p'};

inline bool is_pooled(void* address) {
  gpupolicy_block block{};
  block.struct_size = sizeof block;
  return gpupolicy_find(GPUPOLICY_ALL_DEVICES, address, &block) == GPUPOLICY_OK;
}

inline caching::ShareableHandle share(void* address) {
  gpupolicy_block block{};
  block.struct_size = sizeof block;
  check(gpupolicy_find(GPUPOLICY_ALL_DEVICES, address, &block));
  std::string handle(kHead, sizeof kHead);
  handle.resize(sizeof kHead + GPUPOLICY_TICKET_BYTES);
  check(gpupolicy_adapter_export(block.ptr, &handle[sizeof kHead]));
  return {static_cast<char*>(address) - static_cast<char*>(block.ptr), std::move(handle)};
}

// Any head will do: PyTorch's own allocator gets tickets too, under `gpupolicy run`.
inline bool is_ours(const std::string& handle) {
  return handle.size() == sizeof kHead + GPUPOLICY_TICKET_BYTES && is_gpupolicy_ticket(&handle[sizeof kHead]);
}

inline std::shared_ptr<void> open(const std::string& handle) {
  void* address;
  check(gpupolicy_adapter_open_import(c10::cuda::current_device(), &handle[sizeof kHead], &address));
  // If the wait for queued work fails, as at exit, the block stays open until the process ends.
  return {address, gpupolicy_adapter_close_import};
}

}  // namespace gpupolicy::ipc
