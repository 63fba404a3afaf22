#ifdef __x86_64__
#define VECTOR_BYTES 64
#define REAL_BYTES 4
#define TABLE(name) avx512_##name
#include "loops.h"
#endif
