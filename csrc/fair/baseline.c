#define VECTOR_BYTES 16
#define LOOPS fair_baseline
#include "sweep.h"
