#include "base/matrix.h"

#include "base/memory.h"

bool svmc_has_sound_offsets(const svmc_matrix *matrix, int64_t stored)
{
    int falls = 0;
    for (int64_t row = 0; row < matrix->rows; row++)
        falls |= matrix->indptr[row + 1] < matrix->indptr[row];
    return !falls && matrix->indptr[0] == 0 && matrix->indptr[matrix->rows] <= stored;
}

/* The rows are read as one run, so the falls from one row to the next are then taken back. Top bits
 * stand in for comparisons, which not every instruction set has for vectors of 64-bit numbers. */
#define SCAN_INDICES(type, top) \
    do { \
        const type *indices = (const type *)(const void *)matrix->indices; \
        type last = (type)MIN(matrix->columns - 1, INT32_MAX), bits = 0; \
        for (int64_t at = start; at < stop; at++) \
            bits |= indices[at] | (last - indices[at]); \
        outside = bits >> top; \
        for (int64_t at = start + 1; checks_order && at < stop; at++) \
            falls += (indices[at] - indices[at - 1] - 1) >> top; \
        for (const int64_t *at = offsets + first + 1; checks_order && at < offsets + end; at++) \
            if (at[-1] < *at && *at < stop) \
                falls -= indices[*at] <= indices[*at - 1]; \
    } while (0)

svmc_csr_form svmc_check_indices(const svmc_matrix *matrix, bool wide, bool checks_order,
                                 int64_t first, int64_t end)
{
    const int64_t *offsets = matrix->indptr, start = offsets[first], stop = offsets[end];
    uint64_t falls = 0;
    bool outside;
    if (wide)
        SCAN_INDICES(uint64_t, 63);
    else
        SCAN_INDICES(uint32_t, 31);
    return outside ? SVMC_CSR_MALFORMED : falls ? SVMC_CSR_UNSORTED : SVMC_CSR_CANONICAL;
}

svmc_csr_form svmc_check_csr(const svmc_matrix *matrix, int64_t stored)
{
    return svmc_has_sound_offsets(matrix, stored)
               ? svmc_check_indices(matrix, false, true, 0, matrix->rows)
               : SVMC_CSR_MALFORMED;
}
