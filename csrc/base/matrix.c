#include "base/matrix.h"

svmc_csr_form svmc_check_csr(const svmc_matrix *matrix, int64_t stored)
{
    bool unsorted = false, outside = false;
    for (int64_t row = 0; row < matrix->rows; row++) {
        int64_t start = matrix->indptr[row], end = matrix->indptr[row + 1];
        if (start < 0 || end < start || end > stored)
            return SVMC_CSR_MALFORMED;
        for (int64_t at = start; at < end; at++)
            outside |= (uint32_t)matrix->indices[at] >= matrix->columns;
        for (int64_t at = start + 1; at < end; at++)
            unsorted |= matrix->indices[at] <= matrix->indices[at - 1];
    }
    return outside ? SVMC_CSR_MALFORMED : unsorted ? SVMC_CSR_UNSORTED : SVMC_CSR_CANONICAL;
}
