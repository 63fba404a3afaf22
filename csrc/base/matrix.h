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
