/* Centring and scaling a row of the caller's matrix. Part of the loops. */

/* Dense layouts: features [first, first + count) of a packed row. */
INLINE void load_features(const packed_rows *p, int64_t row, int64_t first, int64_t count,
                          real *restrict out)
{
    const svmc_matrix *matrix = &p->matrix;
    const double *centre = p->layout->centre + first, scale = p->layout->scale;
    if (matrix->indptr) {
        for (int64_t k = 0; k < count; k++)
            out[k] = (real)((0 - centre[k]) * scale);
        for (int64_t at = matrix_seek(matrix, row, first);
             at < matrix->indptr[row + 1] && matrix->indices[at] < first + count; at++) {
            int64_t k = matrix->indices[at] - first;
            out[k] = (real)((matrix_value(matrix, at) - centre[k]) * scale);
        }
    } else if (matrix->single) {
        const float *values = (const float *)matrix->values + row * matrix->columns + first;
        for (int64_t k = 0; k < count; k++)
            out[k] = (real)((values[k] - centre[k]) * scale);
    } else {
        const double *values = (const double *)matrix->values + row * matrix->columns + first;
        for (int64_t k = 0; k < count; k++)
            out[k] = (real)((values[k] - centre[k]) * scale);
    }

    for (int64_t k = 0; p->layout->integral && !p->layout->sparse && k < count; k++) {
        real whole = out[k] + ROUNDING_SHIFT - ROUNDING_SHIFT;
        out[k] = (real)fabs(out[k] - whole) <= (real)LATTICE_ROUNDING ? whole : out[k];
    }
}
