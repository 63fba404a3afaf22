#define VECTOR_BYTES 16
#define LOOPS_NAME structured_baseline
#include "loop_bodies.h"
