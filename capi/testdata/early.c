/* A library whose constructor makes the process's first allocation, under the loader's lock. */
void first_use(void);

__attribute__((constructor)) static void allocate_early(void) { first_use(); }
