/* Moving points into the layouts that the tiles read. */

/* Dense frames: features [first, first + count) of a point. */
INLINE void load_features(const points *p, int64_t row, int64_t first, int64_t count, real *restrict out)
{
    const svmc_matrix *matrix = &p->matrix;
    const double *centre = p->frame->centre + first, scale = p->frame->scale;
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
}

static void load_point(const points *p, int64_t row, int64_t first, int64_t count, void *out)
{
    load_features(p, row, first, count, out);
}

INLINE int whole_vectors(int columns) { return (columns + LANES - 1) / LANES * LANES; }

static void pack_dense(const panel *columns)
{
    enum { SPAN = 256 };
    _Alignas(64) real staged[LANES][SPAN + LANES];
    int64_t features = columns->points->frame->features;
    for (int column = 0; column < columns->count; column += LANES)
        for (int64_t first = 0; first < features; first += SPAN) {
            int count = (int)MIN(SPAN, features - first);
            for (int lane = 0; lane < LANES; lane++) {
                store(&staged[lane][(count - 1) / LANES * LANES], splat(0));
                if (column + lane < columns->count)
                    load_features(columns->points, columns->rows[column + lane], first, count, staged[lane]);
                else
                    memset(staged[lane], 0, (size_t)count * sizeof(real));
            }
            real *out = (real *)columns->values + (1 + first) * TILE + column;
            for (int k = 0; k < count; k += LANES) {
                vec square[LANES];
                UNROLL for (int lane = 0; lane < LANES; lane++) square[lane] = load(&staged[lane][k]);
                transpose(square);
                UNROLL for (int lane = 0; lane < LANES; lane++)
                    if (k + lane < count)
                        store(out + (k + lane) * TILE, square[lane]);
            }
        }
}

static void pack_sparse(const panel *columns)
{
    const points *p = columns->points;
    const real *values = BY_WIDTH(p->single_values, p->values);
    real *lines = (real *)columns->values + TILE;
    int32_t used = 0, *slots = columns->slots;
    for (int column = 0; column < columns->count; column++) {
        int32_t row = columns->rows[column];
        for (int64_t at = p->indptr[row], end = p->indptr[row + 1]; at < end; at++) {
            int32_t slot = slots[p->indices[at]], fresh = slot == 0;
            used += fresh;
            slot += -fresh & used;
            slots[p->indices[at]] = slot;
            lines[(int64_t)slot * TILE + column] = values[at];
        }
    }
}

static void pack(const panel *columns)
{
    const points *p = columns->points;
    real *halves = columns->values;
    if (p->frame->kernel.kind == SVMC_RBF)
        for (int column = 0; column < whole_vectors(columns->count); column++)
            halves[column] = column < columns->count ? (real)(-0.5 * p->norms[columns->rows[column]]) : 0;
    (p->frame->sparse ? pack_sparse : pack_dense)(columns);
}

static void unpack(const panel *columns)
{
    const points *p = columns->points;
    real *lines = (real *)columns->values + TILE;
    memset(columns->values, 0, TILE * sizeof(real));
    for (int pass = 0; pass < 2; pass++)
        for (int column = 0; column < columns->count; column++) {
            int32_t row = columns->rows[column];
            for (int64_t at = p->indptr[row], end = p->indptr[row + 1]; at < end; at++)
                if (pass == 0)
                    lines[(int64_t)columns->slots[p->indices[at]] * TILE + column] = 0;
                else
                    columns->slots[p->indices[at]] = 0;
        }
}

static void gather(const void *line, const int32_t *positions, int64_t count, void *out)
{
    const real *from = line;
    real *to = out;
    int64_t at = 0;
    UNROLL for (; at < count; at++) to[at] = from[positions[at]];
    for (; at % LANES; at++)
        to[at] = 0;
}
