/* Where most rows become support vectors, a pair of classes needs nearly its whole kernel matrix,
 * and again in float64 to refine it. So it is computed once, in float64, and cached as float32: the
 * block between the two classes serves both ways, and a class's own block serves all its pairs. */
#pragma once

#include "kernel/packed_rows.h"

/* Writes K(rows, rows), with lines `count` values apart. Records any failure in the pool. */
void svmc_class_block(pool *threads, const packed_rows *p, const int32_t *rows, int64_t count,
                      float *block);
