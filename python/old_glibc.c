/* Linked into the wheel's command, whose Go packages were compiled with this machine's headers.
 * Go's resolver calls res_search, which before glibc 2.34 had only its other name. */

int __res_search(const char *name, int class, int type, unsigned char *answer, int room);

__attribute__((visibility("hidden"))) int res_search(const char *name, int class, int type, unsigned char *answer,
                                                     int room) {
  return __res_search(name, class, type, answer, room);
}
