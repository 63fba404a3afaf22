#define REAL_BYTES 4
#include "solver/smo_loops.c"
