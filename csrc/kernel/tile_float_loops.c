#define REAL_BYTES 4
#include "kernel/tile_loops.c"
