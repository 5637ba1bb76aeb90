/* Prints those of its arguments that the gate has a treatment for. */
#include "../preload/families.c"

#include <stdio.h>

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    if (treatment_of(argv[i])) puts(argv[i]);
  }
}
