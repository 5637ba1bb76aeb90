/* What the PyTorch adapter and the Python package tell the pool, beyond gpupolicy.h.
 * It is private: both ship with the library, and it may change in any release. */
#ifndef GPUPOLICY_ADAPTER_H
#define GPUPOLICY_ADAPTER_H

#include "gpupolicy.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Frees a block that any stream may have used, once all the work queued on its device
 * is done. It waits for that, unless a capture forbids it or `more` says that another
 * such call follows. The pool then makes the free as soon as it can. */
gpupolicy_status gpupolicy_adapter_free_after_work(int device, void *ptr, int more);

/* The same for a graph whose replays may still be queued. */
gpupolicy_status gpupolicy_adapter_release_graph_after_work(int device, uint64_t graph);

/* Waits for all the work queued on a device. During a capture it fails at once. */
gpupolicy_status gpupolicy_adapter_wait_for_work(int device);

/* Says that a stream may be under a capture whose end the caller will not see. */
gpupolicy_status gpupolicy_adapter_notice_capture(int device, void *stream);

/* Sets the framework's own limit, which holds beside the operator's. 0 lifts it. */
gpupolicy_status gpupolicy_adapter_set_limit(int device, uint64_t bytes);

#ifdef __cplusplus
}
#endif

#endif
