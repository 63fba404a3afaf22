#define REAL_BYTES 4
#include "linear/svm/batch_loops.c"
