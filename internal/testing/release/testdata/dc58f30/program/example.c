/* Allocates from the pool, meets its limit, and swaps the policy to get past it.
 *
 *   cc example.c -lgpupolicy -o example && ./example
 */
#include <gpupolicy.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MiB ((size_t)1 << 20)

static void check(gpupolicy_status status) {
  if (status != GPUPOLICY_OK) {
    fprintf(stderr, "example: %s\n", gpupolicy_error());
    exit(1);
  }
}

int main(void) {
  const char *settings[] = {"idle=30s", NULL};
  gpupolicy_options options = {
      .struct_size = sizeof options, .policy = "lazyinit", .settings = settings, .limit = "96MiB"};
  check(gpupolicy_open(&options));

  /* The pointers are ordinary device pointers, for any kernel or copy. */
  void *weights, *cache;
  gpupolicy_request request = {.struct_size = sizeof request, .size = 64 * MiB, .client = "example", .tag = "weights"};
  check(gpupolicy_alloc(&request, &weights));

  request.tag = "cache";
  gpupolicy_status status = gpupolicy_alloc(&request, &cache);
  if (status == GPUPOLICY_ERROR_OUT_OF_MEMORY) {
    printf("%s\n", gpupolicy_error());
    check(gpupolicy_swap("spill", NULL));
    status = gpupolicy_alloc(&request, &cache);
  }
  check(status);

  gpupolicy_totals totals = {.struct_size = sizeof totals};
  check(gpupolicy_get_totals(0, &totals));
  printf("%" PRIu64 " MiB are live, and %" PRIu64 " MiB of the card are held\n", totals.live / MiB, totals.held / MiB);

  check(gpupolicy_free(0, cache, NULL));
  check(gpupolicy_free(0, weights, NULL));
  return 0;
}
