/* Dot products of sources with a panel. Each lane sums its features in order, so a product has the
 * same bits for any blocking, and for either point as the source. */

enum {
    BLOCK_ROWS = 6,
    BLOCK_VECTORS = VECTOR_BYTES == 64 ? 4 : 2, /* with BLOCK_ROWS, fills the registers */
    WIDE_VECTORS = TILE / LANES < 8 ? TILE / LANES : 8,
    DEPTH_BYTES = 4096, /* a slice of the panel this deep stays in the second-level cache */
};

typedef struct {
    const real *right;
    int64_t stride, first, depth;
    bool add;
} slice;

/* `rows`, `vectors` and `subtract` are constants at every call. */
INLINE void multiply_block(const source *left, void *const *out, const slice *s, int column, int rows,
                           int vectors, bool subtract)
{
    vec sums[BLOCK_ROWS][BLOCK_VECTORS];
    const real *values[BLOCK_ROWS], *right = s->right + s->first * s->stride + column;
    UNROLL for (int r = 0; r < rows; r++) {
        values[r] = (const real *)left[r].values + s->first;
        UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = s->add ? load((real *)out[r] + column + v * LANES) : splat(0);
    }
    for (int64_t k = 0, depth = s->depth, stride = s->stride; k < depth; k++, right += stride) {
        vec across[BLOCK_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) across[v] = load(right + v * LANES);
        UNROLL for (int r = 0; r < rows; r++) {
            vec value = splat(values[r][k]);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] = subtract ? multiply_add(value - across[v], value - across[v], sums[r][v])
                                      : multiply_add(value, across[v], sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        real *line = (real *)out[r] + column;
        UNROLL for (int v = 0; v < vectors; v++) store(line + v * LANES, sums[r][v]);
    }
}

INLINE void multiply_rows(const source *left, void *const *out, const slice *s, int columns, int rows,
                          bool subtract)
{
    int column = 0;
    for (; column + BLOCK_VECTORS * LANES <= columns; column += BLOCK_VECTORS * LANES)
        multiply_block(left, out, s, column, rows, BLOCK_VECTORS, subtract);
    for (; column < columns; column += LANES)
        multiply_block(left, out, s, column, rows, 1, subtract);
}

INLINE void multiply_slices(const source *left, int count, const real *right, int64_t stride,
                            int64_t depth, int columns, bool add, void *const *out, bool subtract)
{
    columns = whole_vectors(columns);
    for (int64_t first = 0; first < depth; first += DEPTH_BYTES / REAL_BYTES) {
        slice s = {right, stride, first, MIN(DEPTH_BYTES / REAL_BYTES, depth - first), add || first > 0};
        int r = 0;
        for (; r + BLOCK_ROWS <= count; r += BLOCK_ROWS)
            multiply_rows(left + r, out + r, &s, columns, BLOCK_ROWS, subtract);
        for (; r + 2 <= count; r += 2)
            multiply_rows(left + r, out + r, &s, columns, 2, subtract);
        if (r < count)
            multiply_rows(left + r, out + r, &s, columns, 1, subtract);
    }
}

static void multiply(const source *rows, int count, const void *right, int64_t stride, int64_t depth,
                     int columns, bool add, void *const *out)
{
    multiply_slices(rows, count, right, stride, depth, columns, add, out, false);
}

INLINE void multiply_sparse_block(const source *left, const panel *columns, int column, int vectors,
                                  real *out)
{
    const real *values = left->values, *lines = (const real *)columns->values + TILE + column;
    vec sums[WIDE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = splat(0);
    for (int32_t k = 0; k < left->count; k++) {
        const real *line = lines + (int64_t)columns->slots[left->indices[k]] * TILE;
        vec value = splat(values[k]);
        UNROLL for (int v = 0; v < vectors; v++)
            sums[v] = multiply_add(value, load(line + v * LANES), sums[v]);
    }
    UNROLL for (int v = 0; v < vectors; v++) store(out + column + v * LANES, sums[v]);
}

static void multiply_sparse(const source *rows, int count, const panel *columns, void *const *out)
{
    for (int r = 0; r < count; r++) {
        if (columns->count <= LANES)
            multiply_sparse_block(rows + r, columns, 0, 1, out[r]);
        else
            for (int column = 0; column < columns->count; column += WIDE_VECTORS * LANES)
                multiply_sparse_block(rows + r, columns, column, WIDE_VECTORS, out[r]);
    }
}

#if REAL_BYTES == 8
/* Squared distances that do not cancel. Sparse rows are merged only where the expansion is in
 * doubt, which is where both lie far out and near each other. */
static void direct_distances(const points *from, const source *rows, int count, const panel *columns,
                             void *const *out)
{
    const frame *f = from->frame;
    if (!f->sparse) {
        multiply_slices(rows, count, (real *)columns->values + TILE, TILE, f->features,
                        columns->count, false, out, true);
        return;
    }
    multiply_sparse(rows, count, columns, out);
    for (int r = 0; r < count; r++)
        for (int column = 0; column < columns->count; column++) {
            real *value = (real *)out[r] + column;
            double norms = rows[r].norm + columns->points->norms[columns->rows[column]];
            *value = norms - 2 * *value;
            if (!(*value > 1e-2 * norms || (*value - 1e-12 * norms) * f->kernel.gamma > 60))
                *value = sparse_distance(from, rows[r].row, columns->points, columns->rows[column]);
        }
}
#endif
