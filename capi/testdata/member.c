/* member [MIB [CARDS]]: a CUDA program that a test steers through its standard input.
 *
 * It makes the primary context of each card, allocates so much on each, and says "ready". Then it answers
 * each command with one line. A wrong byte or a failed call ends it with code 1, and the end of its input with 0.
 * Like Python, it only notes a SIGINT: at the end of that pass it says "interrupted", and exits.
 *
 *   pass [N]    changes and checks every block, N times          "ok PASSES", the passes so far
 *   work MS     makes passes for so long                         the same
 *   busy        makes passes until more input comes              "busy" at once
 *   alloc MIB   adds blocks on each card                         "ok", or "refused CODE"
 *   free        frees what the last alloc added                  "ok"
 *   info        asks cuMemGetInfo of the first card              "FREE TOTAL", in MiB
 *   limit SIZE  calls gpupolicy_set_limit for the first card     "ok"
 *   capture     begins and ends one through gpupolicy.h          "ok"
 *   jam         queues work that does not end before "unjam"     "ok"
 */
#include <gpupolicy.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../preload/driver.h"

CUresult cuInit(unsigned);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuStreamCreate(CUstream *, unsigned);
CUresult cuModuleLoadData(void **module, const void *image);
CUresult cuModuleGetFunction(void **function, void *module, const char *name);
CUresult cuLaunchKernel(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream,
                        void **parameters, void **extra);
CUresult cuMemsetD32_v2(CUdeviceptr, unsigned, size_t);
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size);
CUresult fakecuda_hold(CUstream stream, int held);

#define FAIL(...) (fprintf(stderr, __VA_ARGS__), exit(1))
#define OK(call)                                                           \
  do {                                                                     \
    int result = (call);                                                   \
    if (result != 0) FAIL("member %d: %s: %d\n", getpid(), #call, result); \
  } while (0)

/* Only a stripe in each STRIDE is touched, so that gigabytes cost the machine little. */
enum { MiB = 1 << 20, BLOCK = 128 * MiB, STRIDE = 8 * MiB, STRIPE_WORDS = 64, PASS_NANOSECONDS = 5000000 };

static struct card {
  CUcontext context;
  CUstream jammed;
  void *add_one, *spin;
} cards[8];

static struct block {
  struct card *card;
  CUdeviceptr at;
  size_t size;
  uint32_t value; /* of its first stripe; each later one has one more */
} blocks[1024];

static int card_count = 1, block_count, kept_by_free;
static long passes;
static volatile sig_atomic_t interrupted;

static void note(int number) { interrupted = number; }

static void start(struct card *card, CUdevice device) {
  void *module;
  OK(cuDevicePrimaryCtxRetain(&card->context, device));
  OK(cuCtxSetCurrent(card->context));
  OK(cuModuleLoadData(&module, ""));
  OK(cuModuleGetFunction(&card->add_one, module, "add_one"));
  OK(cuModuleGetFunction(&card->spin, module, "gpupolicy_spin"));
}

static void free_the_last(void) {
  while (block_count > kept_by_free) {
    struct block *block = &blocks[--block_count];
    OK(cuCtxSetCurrent(block->card->context));
    OK(cuMemFree_v2(block->at));
  }
}

static CUresult add_block(struct card *card, size_t size) {
  struct block block = {.card = card, .size = size, .value = (uint32_t)random()};
  OK(cuCtxSetCurrent(card->context));
  CUresult refusal = cuMemAlloc_v2(&block.at, size);
  if (refusal) return refusal;
  for (size_t i = 0; i * STRIDE < size; i++) OK(cuMemsetD32_v2(block.at + i * STRIDE, block.value + i, STRIPE_WORDS));
  blocks[block_count++] = block;
  return CUDA_SUCCESS;
}

static CUresult allocate(size_t size) {
  CUresult refusal = CUDA_SUCCESS;
  kept_by_free = block_count;
  for (size_t done = 0; done < size; done += BLOCK)
    for (int i = 0; i < card_count && !refusal; i++) refusal = add_block(&cards[i], size - done < BLOCK ? size - done : BLOCK);
  if (refusal) free_the_last();
  return refusal;
}

static void launch(void *kernel, void **parameters) { OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL)); }

static void change(struct block *block) {
  uint64_t words = STRIPE_WORDS;
  OK(cuCtxSetCurrent(block->card->context));
  for (CUdeviceptr at = block->at; at < block->at + block->size; at += STRIDE) launch(block->card->add_one, (void *[]){&at, &words});
  block->value++;
}

static void check(const struct block *block) {
  uint32_t got[STRIPE_WORDS];
  OK(cuCtxSetCurrent(block->card->context));
  for (uint32_t i = 0; (size_t)i * STRIDE < block->size; i++) {
    OK(cuMemcpyDtoH_v2(got, block->at + (size_t)i * STRIDE, sizeof got));
    for (int word = 0; word < STRIPE_WORDS; word++)
      if (got[word] != block->value + i)
        FAIL("member %d: WRONG CONTENTS in pass %ld: stripe %u of block %td has %#x, not %#x\n", getpid(), passes, i,
             block - blocks, got[word], block->value + i);
  }
}

/* The changes queue behind a slow kernel, so that a move that does not wait for them is caught. */
static void pass(void) {
  uint64_t nanoseconds = PASS_NANOSECONDS;
  for (int i = 0; i < card_count; i++) {
    OK(cuCtxSetCurrent(cards[i].context));
    launch(cards[i].spin, (void *[]){&nanoseconds});
  }
  for (int i = 0; i < block_count; i++) change(&blocks[i]);
  for (int i = 0; i < block_count; i++) check(&blocks[i]);
  passes++;
  if (interrupted) puts("interrupted"), exit(128 + interrupted);
}

static void jam(void) {
  uint64_t nanoseconds = 1;
  OK(cuCtxSetCurrent(cards->context));
  OK(cuStreamCreate(&cards->jammed, CU_STREAM_NON_BLOCKING));
  OK(fakecuda_hold(cards->jammed, 1));
  OK(cuLaunchKernel(cards->spin, 1, 1, 1, 1, 1, 1, 0, cards->jammed, (void *[]){&nanoseconds}, NULL));
}

static long milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void obey(const char *command, const char *argument) {
  long number = atol(argument);
  if (strcmp(command, "pass") == 0) {
    do pass();
    while (--number > 0);
    printf("ok %ld\n", passes);
  } else if (strcmp(command, "work") == 0) {
    for (long end = milliseconds() + number; milliseconds() < end;) pass();
    printf("ok %ld\n", passes);
  } else if (strcmp(command, "busy") == 0) {
    puts("busy");
    while (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) <= 0) pass();
  } else if (strcmp(command, "alloc") == 0) {
    CUresult refusal = allocate((size_t)number * MiB);
    printf(refusal ? "refused %d\n" : "ok\n", refusal);
  } else if (strcmp(command, "info") == 0) {
    size_t unused, total;
    OK(cuCtxSetCurrent(cards->context));
    OK(cuMemGetInfo_v2(&unused, &total));
    printf("%zu %zu\n", unused / MiB, total / MiB);
  } else {
    if (strcmp(command, "free") == 0) free_the_last();
    else if (strcmp(command, "limit") == 0) OK(gpupolicy_set_limit(0, argument));
    else if (strcmp(command, "capture") == 0) OK(gpupolicy_begin_capture(0) || gpupolicy_end_capture(0));
    else if (strcmp(command, "jam") == 0) jam();
    else if (strcmp(command, "unjam") == 0) OK(fakecuda_hold(cards->jammed, 0));
    else FAIL("member: no such command: %s\n", command);
    puts("ok");
  }
}

int main(int argc, char **argv) {
  setvbuf(stdin, NULL, _IONBF, 0); /* so that poll sees every command that is still to come */
  setvbuf(stdout, NULL, _IOLBF, 0);
  signal(SIGINT, note);
  srandom((unsigned)getpid());
  if (argc > 2) card_count = atoi(argv[2]);
  OK(cuInit(0));
  for (int i = 0; i < card_count; i++) start(&cards[i], i);
  OK(allocate(argc > 1 ? (size_t)atol(argv[1]) * MiB : 0));
  puts("ready");
  for (char line[64], command[64]; fgets(line, sizeof line, stdin);) {
    char argument[64] = "";
    if (sscanf(line, "%63s %63s", command, argument) > 0) obey(command, argument);
  }
  pass();
}
