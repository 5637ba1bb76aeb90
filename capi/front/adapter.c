/* The functions of adapter.h. */
#pragma GCC visibility push(default)
#include "../adapter.h"
#pragma GCC visibility pop

#include "calls.h"

gpupolicy_status gpupolicy_adapter_free_after_work(int device, void *ptr, int more) {
  if (!ptr) return GPUPOLICY_OK;
  return unless_forked(act(CORE_FREE_AFTER_WORK, device, (uintptr_t)ptr, more));
}

gpupolicy_status gpupolicy_adapter_release_graph_after_work(int device, uint64_t graph) {
  return unless_forked(act(CORE_RELEASE_GRAPH_AFTER_WORK, device, graph, 0));
}

gpupolicy_status gpupolicy_adapter_wait_for_work(int device) { return act(CORE_WAIT_FOR_WORK, device, 0, 0); }

gpupolicy_status gpupolicy_adapter_notice_capture(int device, void *stream) {
  return unless_forked(act(CORE_NOTICE_CAPTURE, device, (uintptr_t)stream, 0));
}

gpupolicy_status gpupolicy_adapter_set_limit(int device, uint64_t bytes) {
  return act(CORE_FRAMEWORK_LIMIT, device, bytes, 0);
}
