#define VECTOR_BYTES 16
#define REAL_BYTES 4
#define TABLE(name) baseline_##name
#include "loops.h"
