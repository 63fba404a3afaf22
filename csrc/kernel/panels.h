/* Moving rows into the forms that the tiles read. Part of tile_loops.c. */

/* A sparse source's value: `place` is the offset of its line in a tile or, if rare, its feature. */
typedef struct {
    int32_t place;
    real value;
} sparse_value;

enum { SPAN = 256, INTEGERS_IN_REAL = REAL_BYTES / 2 };

/* A dense row's values on `count` of a panel's lines, from line `first`; at most SPAN of them. */
INLINE void load_lines(const packed_rows *p, int64_t row, int64_t first, int64_t count, real *out)
{
    if (!p->as_integers) {
        load_features(p, row, first, count, out);
        return;
    }
    real values[SPAN * INTEGERS_IN_REAL];
    int16_t integers[SPAN * INTEGERS_IN_REAL];
    int64_t features =
        MIN(count * INTEGERS_IN_REAL, p->layout->features - first * INTEGERS_IN_REAL);
    load_features(p, row, first * INTEGERS_IN_REAL, features, values);
    for (int64_t k = features; k < count * INTEGERS_IN_REAL; k++)
        values[k] = 0;
    for (int64_t k = 0; k < count * INTEGERS_IN_REAL; k++)
        integers[k] = (int16_t)values[k];
    memcpy(out, integers, (size_t)count * sizeof(real));
}

/* The lines that hold all of a dense row. */
INLINE int64_t dense_depth(const packed_rows *p)
{
    return p->as_integers ? tile_lines(p, REAL_BYTES) - 1 : p->layout->features;
}

static void load_row(const packed_rows *p, int64_t row, void *out)
{
    if (!p->layout->sparse) {
        for (int64_t first = 0; first < dense_depth(p); first += SPAN)
            load_lines(p, row, first, MIN(SPAN, dense_depth(p) - first), (real *)out + first);
        return;
    }
    sparse_value *terms = out;
    for (int64_t at = p->indptr[row]; at < p->indptr[row + 1]; at++) {
        int32_t feature = p->indices[at];
        *terms++ =
            (sparse_value){at < p->rare_starts[row] ? p->layout->line_of[feature] * TILE : feature,
                           (real)p->values[at]};
    }
}

INLINE real *panel_line(const panel *columns, int64_t line, int column)
{
    return (real *)columns->values +
           ((unsigned)column / TILE * tile_lines(columns->data, REAL_BYTES) + line) * TILE +
           (unsigned)column % TILE;
}

/* The first line of bytes for a column. Each next one is BYTE_TILE further on. */
INLINE uint8_t *byte_line(const panel *columns, int column)
{
    return (uint8_t *)panel_line(columns, 0, (int)round_up(columns->count, TILE)) +
           (unsigned)column / BYTE_TILE * columns->data->layout->lines * BYTE_TILE +
           (unsigned)column % BYTE_TILE;
}

/* Fills the panel's lines with the features from `start` on. */
static void pack_dense(const panel *columns, int64_t start)
{
    _Alignas(64) real staged[LANES][SPAN + LANES];
    int64_t features = MIN(columns->data->layout->lines, dense_depth(columns->data) - start);
    for (int column = 0; column < columns->count; column += LANES)
        for (int64_t first = 0; first < features; first += SPAN) {
            int count = (int)MIN(SPAN, features - first);
            for (int lane = 0; lane < LANES; lane++) {
                store(&staged[lane][(count - 1) / LANES * LANES], splat(0));
                if (first == 0 && column + lane + LANES < columns->count)
                    prefetch_row(columns->data, columns->rows[column + lane + LANES]);
                if (column + lane < columns->count)
                    load_lines(columns->data, columns->rows[column + lane], start + first, count,
                               staged[lane]);
                else
                    memset(staged[lane], 0, (size_t)count * sizeof(real));
            }
            real *out = panel_line(columns, 1 + first, column);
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

/* A sparse panel's rare values, sorted into buckets by a hash of their feature. */
typedef struct {
    uint32_t key; /* its feature's tag, plus its column */
    real value;
} rare_value;

typedef struct {
    uint32_t buckets, multiplier;
    uint32_t starts[]; /* a bucket ends where the next starts; the values follow these */
} rare_index;

INLINE rare_index *index_of(const panel *columns)
{
    return (rare_index *)(void *)(byte_line(columns, 0) + panel_line_bytes(columns));
}

INLINE int64_t bucket_of(int32_t feature, const rare_index *index)
{
    return (int64_t)((uint64_t)((uint32_t)feature * index->multiplier) * index->buckets >> 32);
}

/* The bits of the hash that the bucket does not tell, since there are at least MAX_STRIP buckets. */
INLINE uint32_t tag_of(int32_t feature, const rare_index *index) { return (uint32_t)feature * index->multiplier * MAX_STRIP; }

INLINE rare_value *rare_values(rare_index *index)
{
    return (rare_value *)(index->starts + index->buckets + 2);
}

static void pack_sparse(const panel *columns)
{
    const packed_rows *p = columns->data;
    const int32_t *line_of = p->layout->line_of;
    rare_index *index = index_of(columns);
    int64_t buckets = panel_buckets(columns);
    uint32_t *starts = index->starts;
    /* With a bucket for every feature, the hash is the feature itself. */
    const rare_index hash = {(uint32_t)buckets, buckets < p->layout->features ? 0x9E3779B1u : (uint32_t)((1ull << 32) / (uint64_t)buckets)};
    index->buckets = hash.buckets, index->multiplier = hash.multiplier;
    memset(columns->values, 0, (size_t)((char *)index - (char *)columns->values));
    memset(starts, 0, (size_t)(buckets + 2) * sizeof *starts);
    for (int column = 0; column < columns->count; column++) {
        real *lines = panel_line(columns, 1, column);
        uint8_t *bytes = p->as_integers ? byte_line(columns, column) : NULL;
        int32_t row = columns->rows[column];
        for (int64_t at = p->indptr[row], end = p->rare_starts[row]; at < end; at++)
            if (bytes)
                bytes[(int64_t)line_of[p->indices[at]] * BYTE_TILE] = 1;
            else
                lines[(int64_t)line_of[p->indices[at]] * TILE] = (real)p->values[at];
        for (int64_t at = p->rare_starts[row], end = p->indptr[row + 1]; at < end; at++)
            starts[bucket_of(p->indices[at], &hash) + 2]++;
    }
    for (int64_t bucket = 0; bucket < buckets; bucket++)
        starts[bucket + 2] += starts[bucket + 1];
    rare_value *values = rare_values(index);
    for (int column = 0; column < columns->count && starts[buckets + 1]; column++) {
        int32_t row = columns->rows[column];
        for (int64_t at = p->rare_starts[row], end = p->indptr[row + 1]; at < end; at++)
            values[starts[bucket_of(p->indices[at], &hash) + 1]++] = (rare_value){tag_of(p->indices[at], &hash) + (uint32_t)column, (real)p->values[at]};
    }
}

static void pack(const panel *columns)
{
    const packed_rows *p = columns->data;
    if (p->layout->sparse)
        pack_sparse(columns);
    else if (!is_streamed(p->layout))
        pack_dense(columns, 0);
    for (int column = 0; p->norms && column < whole_vectors(columns->count); column++)
        *panel_line(columns, 0, column) = column < columns->count ? (real)(-0.5 * p->norms[columns->rows[column]]) : 0;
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
