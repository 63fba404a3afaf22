#ifdef __x86_64__
#define VECTOR_BYTES 32
#define LOOPS fair_avx2
#include "sweep.h"
#endif
