/* The way in and out of the gate. gate.c has the rest. */
#ifndef GPUPOLICY_PRELOAD_GATE_H
#define GPUPOLICY_PRELOAD_GATE_H

#include <stdatomic.h>

#include "../core/gate.h"

#define HIDDEN __attribute__((visibility("hidden")))

/* A visitor is one thread's record at the gate, on cache lines of its own. It is never
 * freed: a later thread takes it over, count and all. */
typedef struct visitor {
  /* Twice the calls that have passed, and one more while inside. Only its thread writes it. */
  _Alignas(128) _Atomic uint64_t mark;
  _Atomic uint32_t turn; /* a futex */
  atomic_bool taken;
  unsigned depth; /* the driver re-enters some calls */
  struct visitor *next;
} visitor;

extern HIDDEN __thread visitor *this_visitor __attribute__((tls_model("initial-exec")));

/* Zero while a call needs nothing but its mark to enter. */
extern HIDDEN atomic_uint gate_state;

visitor *new_visitor(void);
void enter_slowly(visitor *self);

static inline void add_to_mark(visitor *self, int step) {
  uint64_t mark = atomic_load_explicit(&self->mark, memory_order_relaxed);
  atomic_store_explicit(&self->mark, mark + step, memory_order_release);
}

static inline visitor *enter_gate(void) {
  visitor *self = this_visitor ? this_visitor : new_visitor();
  if (self->depth == 0) {
    add_to_mark(self, 1);
    /* The processor may still load first. Whoever shuts the gate makes up for that. */
    atomic_signal_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&gate_state, memory_order_acquire)) enter_slowly(self);
  }
  self->depth++;
  return self;
}

static inline void leave_gate(visitor *self) {
  if (--self->depth == 0) add_to_mark(self, 1);
}

static inline bool inside_gate(void) { return this_visitor && this_visitor->depth; }

/* False under GPUPOLICY_GATE=off. */
bool gate_is_wanted(void);

#define GATED(call)                                          \
  ({                                                         \
    visitor *self_ = gate_is_wanted() ? enter_gate() : NULL; \
    CUresult gated_ = (call);                                \
    if (self_) leave_gate(self_);                            \
    gated_;                                                  \
  })

/* Waits until the gate is open, which wakes a process whose data has left. */
static inline void pass_gate(void) {
  if (gate_is_wanted()) leave_gate(enter_gate());
}

/* The gate will not shut again, and if it is shut its keeper is asked to open it. The first call says why. */
void retire_gate(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* NULL until the pool opens, and again in a forked child. */
extern HIDDEN const gate_hooks *_Atomic core_hooks;

#endif
