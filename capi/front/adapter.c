/* The functions of adapter.h. */
#pragma GCC visibility push(default)
#include "../adapter.h"
#pragma GCC visibility pop

#include <dlfcn.h>

#include "../core/gate.h"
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

static bool is_interposed(void) { return dlsym(RTLD_DEFAULT, GATE_TABLE_NAME); }

gpupolicy_status gpupolicy_adapter_charge(int device, int64_t bytes) {
  if (bytes == 0 || is_interposed()) return GPUPOLICY_OK;
  return bytes > 0 ? act(CORE_CHARGE, device, bytes, 0) : unless_forked(act(CORE_DISCHARGE, device, -bytes, 0));
}

gpupolicy_status gpupolicy_adapter_memory_info(int device, size_t *free, size_t *total) {
  const core_table *core;
  if (is_interposed()) return GPUPOLICY_OK;
  TRY(core_load(&core));
  return CORE_CALL(core->adjust_memory_info, device, free, total);
}

gpupolicy_status gpupolicy_adapter_get_turnover(int device, gpupolicy_adapter_turnover *turnover) {
  const core_table *core;
  gpupolicy_status status = core_load(&core);
  if (status == GPUPOLICY_OK) core->turnover(device, turnover);
  return unless_forked(status);
}

void gpupolicy_adapter_inherit(const gpupolicy_adapter_deed *deeds, size_t count) { core_inherit(deeds, count); }

gpupolicy_status gpupolicy_adapter_export(void *ptr, void *ticket) {
  const core_table *core;
  TRY(core_load(&core));
  return CORE_CALL(core->export_block, (uintptr_t)ptr, ticket);
}

gpupolicy_status gpupolicy_adapter_open_import(int device, const void *ticket, void **ptr) {
  const core_table *core;
  uint64_t address;
  TRY(core_load(&core));
  TRY(CORE_CALL(core->open_import, device, (void *)ticket, &address));
  *ptr = (void *)(uintptr_t)address;
  return GPUPOLICY_OK;
}

gpupolicy_status gpupolicy_adapter_close_import(void *ptr) {
  const core_table *core;
  gpupolicy_status status = core_load(&core);
  return unless_forked(status == GPUPOLICY_OK ? CORE_CALL(core->close_import, (uintptr_t)ptr) : status);
}
