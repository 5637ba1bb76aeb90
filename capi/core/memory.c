//go:build cgo

// Go aborts when it is refused memory. So it starts only where the limits leave it
// room, and some is set aside for when the program has taken all the rest.

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "guest.h"

// Go reserves 1.2 GiB as it starts. A policy that is not in the cache takes about 200 MiB to compile.
#define LEAST_ADDRESSES ((size_t)2 << 30)
#define LEAST_DATA ((size_t)512 << 20)

// Go's heap grows by 64 MiB of addresses at a time. None of this is ever touched.
#define RESERVE_BYTES ((size_t)128 << 20)
#define RESERVE_STEP ((size_t)4 << 20)

void *__real_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) __attribute__((weak));
void *__real_malloc(size_t size) __attribute__((weak));

static char *reserve;
static atomic_long reserve_steps;

static void *map(size_t size, int protection) {
  void *mapping = __real_mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return mapping == MAP_FAILED ? NULL : mapping;
}

static bool could_map(size_t size, int protection) {
  void *mapping = map(size, protection);
  return mapping && munmap(mapping, size) == 0;
}

// Under mlockall, a new mapping that can be written is filled at once.
static bool locks_new_mappings(void) {
  unsigned char resident = 0;
  void *page = map(1, PROT_READ | PROT_WRITE);
  if (page) {
    mincore(page, 1, &resident);
    munmap(page, 1);
  }
  return resident & 1;
}

bool reserve_memory(void) {
  int as_data = locks_new_mappings() ? PROT_NONE : PROT_READ | PROT_WRITE;
  if (!could_map(LEAST_ADDRESSES, PROT_NONE) || !could_map(LEAST_DATA, as_data)) return false;
  if ((reserve = map(RESERVE_BYTES, as_data))) reserve_steps = RESERVE_BYTES / RESERVE_STEP;
  return true;
}

static bool give_up_a_step(void) {
  long step = --reserve_steps;
  return step >= 0 && munmap(reserve + step * RESERVE_STEP, RESERVE_STEP) == 0;
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
  void *mapping;
  do {
    mapping = __real_mmap(address, size, protection, flags, fd, offset);
  } while (mapping == MAP_FAILED && (errno == ENOMEM || errno == EAGAIN) && give_up_a_step());
  return mapping;
}

// Go's texts for C, such as an error's message, come from here.
void *__wrap_malloc(size_t size) {
  void *memory;
  do {
    memory = __real_malloc(size);
  } while (!memory && give_up_a_step());
  return memory;
}
