#define VECTOR_BYTES 16
#define LOOPS momentum_baseline
#include "bodies.h"
