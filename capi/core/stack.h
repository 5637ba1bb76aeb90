/* A stack to borrow, for a thread or a coroutine whose own may be too small. */
#ifndef GPUPOLICY_CORE_STACK_H
#define GPUPOLICY_CORE_STACK_H

#include <stddef.h>
#include <sys/mman.h>
#include <ucontext.h>

/* The guard is a whole page of any size. Untouched pages cost nothing. */
#define SPARE_STACK_BYTES ((size_t)1 << 20)
#define SPARE_STACK_GUARD ((size_t)64 << 10)

typedef struct {
  char guard[SPARE_STACK_GUARD], frames[SPARE_STACK_BYTES];
  ucontext_t home, away;
} spare_stack;

/* NULL if there is no memory for one. */
static inline spare_stack *map_stack(void) {
  spare_stack *stack = mmap(NULL, sizeof *stack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return NULL;
  mprotect(stack->guard, sizeof stack->guard, PROT_NONE);
  return stack;
}

static inline void unmap_stack(spare_stack *stack) {
  if (stack) munmap(stack, sizeof *stack);
}

/* With no stack, it takes its chance on the caller's. */
static inline void run_on_stack(spare_stack *stack, void (*work)(void *), void *argument) {
  if (!stack || getcontext(&stack->away) != 0) {
    work(argument);
    return;
  }
  stack->away.uc_stack = (stack_t){.ss_sp = stack->frames, .ss_size = sizeof stack->frames};
  stack->away.uc_link = &stack->home;
  makecontext(&stack->away, (void (*)(void))work, 1, argument); /* glibc passes whole pointers */
  swapcontext(&stack->home, &stack->away);
}

#endif
