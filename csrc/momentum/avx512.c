#ifdef __x86_64__
#define VECTOR_BYTES 64
#define LOOPS momentum_avx512
#include "bodies.h"
#endif
