#ifdef __x86_64__
#define VECTOR_BYTES 64
#define LOOPS fair_avx512
#include "sweep.h"
#endif
