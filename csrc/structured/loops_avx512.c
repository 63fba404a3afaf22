#ifdef __x86_64__
#define VECTOR_BYTES 64
#define LOOPS_NAME structured_avx512
#include "loop_bodies.h"
#endif
