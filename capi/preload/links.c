/* Finds libraries whose linked calls would go round the gate. */
#include <string.h>

#include "links.h"
#include "preload.h"

static void check_link(const object *o, const char *symbol, void **link) {
  if (!(treatment_of(symbol) & (HELD | UNFOLLOWED))) return;
  if (!replacement_for(symbol)) {
    retire_gate("%s links %s, which this release does not know", o->name, symbol);
  } else if (is_exempt_code(*link)) {
    retire_gate("%s is bound straight to the driver's %s", o->name, symbol);
  }
}

typedef struct {
  unsigned long long checked, now; /* counts of the libraries ever loaded */
} loads;

static int check_file(struct dl_phdr_info *file, size_t size, void *data) {
  (void)size;
  loads *count = data;
  if ((count->now = file->dlpi_adds) == count->checked) return 1;
  if (is_exempt(file->dlpi_name)) return 0;
  object o = {.name = *file->dlpi_name ? file->dlpi_name : "the program", .base = file->dlpi_addr};
  for (const ElfW(Phdr) *segment = file->dlpi_phdr; segment < file->dlpi_phdr + file->dlpi_phnum; segment++) {
    if (segment->p_type == PT_DYNAMIC) o.dynamic = (const void *)(o.base + segment->p_vaddr);
  }
  each_link(&o, check_link);
  return 0;
}

void check_links(void) {
  static atomic_ullong checked;
  loads count = {.checked = checked};
  dl_iterate_phdr(check_file, &count);
  checked = count.now;
}
