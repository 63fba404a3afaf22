#ifdef __x86_64__
#define VECTOR_BYTES 32
#define LOOPS_NAME structured_avx2
#include "loop_bodies.h"
#endif
