#ifdef __x86_64__
#define VECTOR_BYTES 32
#define LOOPS momentum_avx2
#include "bodies.h"
#endif
