#ifdef __x86_64__
#define VECTOR_BYTES 32
#define REAL_BYTES 4
#define TABLE(name) avx2_##name
#include "loops.h"
#endif
