#define VECTOR_BYTES 16
#define REAL_BYTES 8
#define TABLE(name) baseline_##name
#include "loops.h"
