/* Reads a loaded library's links: the places that hold the addresses of others' functions. */
#ifndef GPUPOLICY_LINKS_H
#define GPUPOLICY_LINKS_H

#include <link.h>
#include <stdint.h>

#if defined(__x86_64__)
#define IS_LINK(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_LINK(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#else
#error "CUDA runs on x86-64 and 64-bit Arm"
#endif

/* Zero if there is none. */
static inline uintptr_t dynamic_entry(const ElfW(Dyn) * entry, ElfW(Sxword) tag) {
  while (entry && entry->d_tag != DT_NULL && entry->d_tag != tag) entry++;
  return entry && entry->d_tag == tag ? entry->d_un.d_ptr : 0;
}

typedef struct {
  const char *name;
  uintptr_t base;
  const ElfW(Dyn) * dynamic;
  uintptr_t sealed_from, sealed_to; /* the pages that the loader made read-only after linking */
} object;

/* The loader makes these addresses absolute, unless their segment is read-only. */
static inline const void *dynamic_table(const object *o, ElfW(Sxword) tag) {
  uintptr_t address = dynamic_entry(o->dynamic, tag);
  return (const void *)(address < o->base ? o->base + address : address);
}

typedef void link_visitor(const object *o, const char *symbol, void **link);

static inline void each_link_in(const object *o, ElfW(Sxword) table, ElfW(Sxword) table_size, link_visitor *visit) {
  const ElfW(Rela) *links = dynamic_table(o, table);
  const ElfW(Sym) *symbols = dynamic_table(o, DT_SYMTAB);
  const char *names = dynamic_table(o, DT_STRTAB);
  for (size_t i = 0, count = dynamic_entry(o->dynamic, table_size) / sizeof *links; i < count; i++) {
    const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(links[i].r_info)];
    if (!IS_LINK(ELF64_R_TYPE(links[i].r_info)) || symbol->st_shndx != SHN_UNDEF) continue;
    visit(o, names + symbol->st_name, (void **)(o->base + links[i].r_offset));
  }
}

static inline void each_link(const object *o, link_visitor *visit) {
  each_link_in(o, DT_JMPREL, DT_PLTRELSZ, visit);
  each_link_in(o, DT_RELA, DT_RELASZ, visit);
}

#endif
