/* Reading the caller's matrix, whichever container and width it has. */
#pragma once

#include "runtime.h"

/* The two halves of svmc_check_csr. The second needs sound offsets, and reads rows `first` to
 * `end` - 1, whose indices have 64 bits if `wide`. */
bool svmc_has_sound_offsets(const svmc_matrix *matrix, int64_t stored);
svmc_csr_form svmc_check_indices(const svmc_matrix *matrix, bool wide, bool checks_order,
                                 int64_t first, int64_t end);

static inline double matrix_value(const svmc_matrix *matrix, int64_t at)
{
    return matrix->single ? ((const float *)matrix->values)[at]
                          : ((const double *)matrix->values)[at];
}

/* Where a row's stored values begin, which is where those of the row before end. */
static inline int64_t matrix_start(const svmc_matrix *matrix, int64_t row)
{
    return matrix->indptr ? matrix->indptr[row] : row * matrix->columns;
}

/* Asks for the first `entries` of a row that will soon be read. A typical length is better than the
 * row's own, which would cost a mispredicted branch. `wide` is 1 for 64-bit indices. */
static inline __attribute__((always_inline)) void
matrix_prefetch(const svmc_matrix *matrix, int wide, int64_t row, int64_t entries)
{
    int64_t start = matrix_start(matrix, row), width = matrix->single ? 4 : 8;
    for (int64_t at = 0; at < entries * width + 63; at += 64)
        __builtin_prefetch((const char *)matrix->values + start * width + at);
    for (int64_t at = 0; matrix->indptr && at < (entries << wide) + 15; at += 16)
        __builtin_prefetch(matrix->indices + (start << wide) + at);
}

/* CSR: the first stored value of `row` in `column` or after it. */
static inline int64_t matrix_seek(const svmc_matrix *matrix, int64_t row, int64_t column)
{
    int64_t low = matrix->indptr[row], high = column ? matrix->indptr[row + 1] : low;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (matrix->indices[middle] < column)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static inline double matrix_cell(const svmc_matrix *matrix, int64_t row, int64_t column)
{
    if (!matrix->indptr)
        return matrix_value(matrix, row * matrix->columns + column);
    int64_t at = matrix_seek(matrix, row, column);
    return at < matrix->indptr[row + 1] && matrix->indices[at] == column ? matrix_value(matrix, at)
                                                                         : 0;
}
