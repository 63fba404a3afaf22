/* Dot products of sources with a panel. Each lane sums its features in order, so a product has the
 * same bits for any blocking, and for either packed row as the source. */

enum {
    BLOCK_ROWS = 6,
    INTEGER_ROWS = 4,                           /* their products need registers too */
    LONG_ROW = 4 * SLICE_DEPTH,                 /* features, past which rows are prefetched */
    BLOCK_VECTORS = VECTOR_BYTES == 64 ? 4 : 2, /* with BLOCK_ROWS, fills the registers */
};

/* Adds one feature's term to a sum or, with `subtract`, its share of the distance. Both choices are
 * constants at every call, which FOR_TERM makes them. */
INLINE vec add_feature(feature_term term, bool subtract, vec x, vec z, vec sum)
{
    if (term == PRODUCT)
        return subtract ? multiply_add(x - z, x - z, sum) : multiply_add(x, z, sum);
    if (term == MINIMUM)
        return sum + magnitude(subtract
                                   ? x - z
                                   : smaller(larger(z, smaller(x, splat(0))), larger(x, splat(0))));
    return sum +
           (subtract ? (x - z) * (x - z) : (x + x) * z) / (x + z + BY_WIDTH(FLT_MIN, DBL_MIN));
}

#define FOR_TERM(term, function, ...) \
    ((term) == PRODUCT   ? function(__VA_ARGS__, PRODUCT) \
     : (term) == MINIMUM ? function(__VA_ARGS__, MINIMUM) \
                         : function(__VA_ARGS__, HARMONIC_MEAN))

typedef struct {
    const real *right;
    int64_t stride, first, depth;
    bool add;
} slice;

/* `rows` and `vectors` are constants at every call. */
INLINE void multiply_block(const source *left, void *const *out, const slice *s, int column,
                           int rows, int vectors, bool subtract, feature_term term)
{
    vec sums[BLOCK_ROWS][BLOCK_VECTORS];
    sum_vec whole_sums[BLOCK_ROWS][BLOCK_VECTORS];
    const real *values[BLOCK_ROWS], *right = s->right + s->first * s->stride + column;
    UNROLL for (int r = 0; r < rows; r++) {
        values[r] = (const real *)left[r].values + s->first;
        UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = splat(0), whole_sums[r][v] = (sum_vec){0};
    }
    for (int64_t k = 0, depth = s->depth, stride = s->stride; k < depth; k++, right += stride) {
        vec across[BLOCK_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) across[v] = load(right + v * LANES);
        UNROLL for (int r = 0; r < rows; r++) {
            vec value = splat(values[r][k]);
            UNROLL for (int v = 0; v < vectors; v++)
                if (term == INTEGER_PRODUCT)
                    whole_sums[r][v] += integer_products(value, across[v]);
                else
                    sums[r][v] = add_feature(term, subtract, value, across[v], sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        real *line = (real *)out[r] + column;
        UNROLL for (int v = 0; v < vectors; v++) {
            vec sum = term == INTEGER_PRODUCT ? integer_sums(whole_sums[r][v]) : sums[r][v];
            store(line + v * LANES, s->add ? sum + load(line + v * LANES) : sum);
        }
    }
}

INLINE void multiply_rows(const source *left, void *const *out, const slice *s, int columns, int rows,
                          bool subtract, feature_term term)
{
    int column = 0;
    for (; column + BLOCK_VECTORS * LANES <= columns; column += BLOCK_VECTORS * LANES)
        multiply_block(left, out, s, column, rows, BLOCK_VECTORS, subtract, term);
    for (; column < columns; column += LANES)
        multiply_block(left, out, s, column, rows, 1, subtract, term);
}

/* For the block that comes next. A slice of a row is too short for the hardware to fetch ahead. */
INLINE void prefetch_slices(const source *left, int rows, int64_t first)
{
    for (int r = 0; r < rows; r++)
        UNROLL for (int k = 0; k < SLICE_DEPTH; k += 64 / REAL_BYTES)
            __builtin_prefetch((const real *)left[r].values + first + k, 0, 2);
}

INLINE void multiply_slices(const source *left, int count, const real *right, int64_t stride,
                            int64_t depth, int columns, bool add, void *const *out, bool subtract, feature_term term)
{
    columns = whole_vectors(columns);
    for (int64_t first = 0; first < depth; first += SLICE_DEPTH) {
        slice s = {right, stride, first, MIN(SLICE_DEPTH, depth - first), add || first > 0};
        int r = 0;
        int rows = term == PRODUCT ? BLOCK_ROWS : INTEGER_ROWS;
        for (; (term == PRODUCT || term == INTEGER_PRODUCT) && r + rows <= count; r += rows) {
            if (depth > LONG_ROW && r + 2 * rows <= count)
                prefetch_slices(left + r + rows, rows, first);
            else if (depth > LONG_ROW && first + SLICE_DEPTH < depth)
                prefetch_slices(left, rows, first + SLICE_DEPTH);
            multiply_rows(left + r, out + r, &s, columns, rows, subtract, term);
        }
        for (; r + 2 <= count; r += 2)
            multiply_rows(left + r, out + r, &s, columns, 2, subtract, term);
        if (r < count)
            multiply_rows(left + r, out + r, &s, columns, 1, subtract, term);
    }
}

static void multiply(const source *rows, int count, const void *right, int64_t stride, int64_t depth,
                     int columns, bool add, void *const *out)
{
    multiply_slices(rows, count, right, stride, depth, columns, add, out, false, PRODUCT);
}

/* Sums of terms with a dense panel or, with `subtract`, distances. */
INLINE void multiply_dense(const source *rows, int count, const panel *columns, void *const *out,
                           bool subtract, feature_term term)
{
    const layout *f = columns->data->layout;
    source rest[CHUNK];
    for (int64_t first = 0; first < f->features; first += f->lines) {
        if (is_streamed(f)) {
            if (svmc_pool_poll(columns->data->threads))
                return;
            pack_dense(columns, first);
        }
        for (int r = 0; first && r < count; r++)
            rest[r].values = (const real *)rows[r].values + first;
        const real *lines = (real *)columns->values + TILE;
        int64_t depth = MIN(f->lines, f->features - first);
        if (subtract || term != PRODUCT)
            multiply_slices(first ? rest : rows, count, lines, TILE, depth, columns->count, first, out, subtract, term);
        else
            multiply(first ? rest : rows, count, lines, TILE, depth, columns->count, first, out);
    }
}

static void multiply_integral(const source *rows, int count, const panel *columns, void *const *out)
{
    if (columns->data->as_integers)
        multiply_slices(rows, count, (real *)columns->values + TILE, TILE, dense_depth(columns->data), columns->count, false, out, false, INTEGER_PRODUCT);
    else
        multiply_dense(rows, count, columns, out, false, PRODUCT);
    for (int r = 0; r < count; r++)
        for (real *at = out[r]; at < (real *)out[r] + columns->count; at += LANES)
            store(at, load(at) * (real)columns->data->layout->product_scale);
}

enum { MATCHES = 1024, BURST = 8 };

typedef struct {
    uint32_t other[MATCHES + BURST];
    sparse_value own[MATCHES + BURST];
} match_list;

/* A bucket may hold other features, whose products go to spare places past the columns. */
INLINE void add_matches(const match_list *list, int count, const rare_value *values, real *sums, feature_term term)
{
    for (int at = 0; at < count; at++) {
        const rare_value *other = values + list->other[at];
        uint32_t column = other->key ^ (uint32_t)list->own[at].place, spare = MAX_STRIP + (uint32_t)at % 8;
        real x = list->own[at].value, z = other->value;
        sums[MIN(column, spare)] += term == PRODUCT ? x * z : add_feature(term, false, splat(x), splat(z), splat(0))[0];
    }
}

INLINE bool has_rare(const source *row) { return row->count > row->frequent; }

/* Starts a line with the products of its source's rare features, if it has any. Buckets are short and uneven, so their
 * entries are first listed in fixed bursts, and then summed in one predictable loop. */
INLINE void multiply_rare(const source *rows, int count, const panel *columns, void *const *out, feature_term term)
{
    rare_index *index = index_of(columns);
    const rare_value *values = rare_values(index);
    match_list list;
    _Alignas(64) real sums[MAX_STRIP + 8];
    memset(sums, 0, (size_t)whole_vectors(columns->count) * sizeof(real));
    memset(sums + MAX_STRIP, 0, 8 * sizeof(real));
    for (int r = 0; r < count; r++) {
        const sparse_value *terms = rows[r].values;
        if (!has_rare(rows + r))
            continue;
        for (int32_t k = rows[r + (r + 1 < count)].frequent; r + 1 < count && k < rows[r + 1].count; k++)
            __builtin_prefetch(index->starts + bucket_of(((const sparse_value *)rows[r + 1].values)[k].place, index));
        int listed = 0;
        for (int32_t k = rows[r].frequent; k < rows[r].count; k++) {
            const uint32_t *bucket = index->starts + bucket_of(terms[k].place, index);
            uint32_t next = bucket[0], end = bucket[1];
            __builtin_prefetch(values + next);
            do {
                const sparse_value own = {(int32_t)tag_of(terms[k].place, index), terms[k].value};
                for (uint32_t at = 0; at < BURST; at++)
                    (list.other + listed)[at] = next + at, (list.own + listed)[at] = own;
                uint32_t taken = MIN(end - next, BURST);
                next += taken, listed += (int)taken;
                if (listed >= MATCHES)
                    add_matches(&list, listed, values, sums, term), listed = 0;
            } while (next < end);
        }
        add_matches(&list, listed, values, sums, term);
        for (int column = 0; column < columns->count; column += LANES) {
            store((real *)out[r] + column, load(sums + column));
            store(sums + column, splat(0));
        }
    }
}

INLINE void multiply_frequent(const source *rows, int count, const panel *columns, int column, int vectors,
                              bool add, void *const *out, feature_term term)
{
    const real *lines[2] = {panel_line(columns, 1, column), panel_line(columns, 1, column + TILE)};
    const real scale = (real)columns->data->layout->product_scale;
    for (int r = 0; r < count; r++) {
        vec sums[8];
        real *line = (real *)out[r] + column;
        const sparse_value *terms = rows[r].values;
        UNROLL for (int v = 0; v < vectors; v++) sums[v] = add && has_rare(rows + r) ? load(line + v * LANES) : splat(0);
        for (int32_t k = 0; k < rows[r].frequent; k++) {
            vec value = splat(terms[k].value);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[v] = add_feature(term, false, value, load(lines[v * LANES / TILE] + terms[k].place + v * LANES % TILE), sums[v]);
        }
        UNROLL for (int v = 0; v < vectors; v++) store(line + v * LANES, sums[v] * scale);
    }
}

enum { COUNTED_COLUMNS = MIN(8 * VECTOR_BYTES, BYTE_TILE) };

/* Binary rows: the product is the count of features that both have. A byte holds a count of up to
 * UINT8_MAX, so a longer source takes several turns. */
INLINE void count_frequent(const source *rows, int count, const panel *columns, int column, bool add, void *const *out)
{
    enum { VECTORS = COUNTED_COLUMNS / VECTOR_BYTES };
    const uint8_t *lines = byte_line(columns, column);
    const real scale = (real)columns->data->layout->product_scale;
    int width = MIN(COUNTED_COLUMNS, whole_vectors(columns->count) - column);
    for (int r = 0; r < count; r++) {
        real *line = (real *)out[r] + column;
        const sparse_value *terms = rows[r].values;
        int32_t k = 0, frequent = rows[r].frequent;
        do {
            bool adds = k || (add && has_rare(rows + r));
            byte_vec counts[VECTORS] = {0};
            _Alignas(64) uint8_t stored[COUNTED_COLUMNS];
            for (int32_t end = MIN(k + UINT8_MAX, frequent); k < end; k++)
                UNROLL for (int v = 0; v < VECTORS; v++)
                    counts[v] += ((const byte_vec *)(lines + (int64_t)terms[k].place * (BYTE_TILE / TILE)))[v];
            UNROLL for (int v = 0; v < VECTORS; v++) ((byte_vec *)stored)[v] = counts[v];
            real factor = k == frequent ? scale : 1;
            for (int at = 0; at < width; at += LANES) {
                vec sum = load_bytes(stored + at);
                store(line + at, (adds ? sum + load(line + at) : sum) * factor);
            }
        } while (k < frequent);
    }
}

INLINE void multiply_sparse_with(const source *rows, int count, const panel *columns, void *const *out, feature_term term)
{
    const layout *f = columns->data->layout;
    bool rare = f->lines < f->features;
    rare = rare && index_of(columns)->starts[index_of(columns)->buckets];
    if (rare)
        multiply_rare(rows, count, columns, out, term);
    int column = 0, end = whole_vectors(columns->count);
    for (; columns->data->as_integers && column < end; column += COUNTED_COLUMNS)
        count_frequent(rows, count, columns, column, rare, out);
    for (; term == PRODUCT && column + 8 * LANES <= end; column += 8 * LANES)
        multiply_frequent(rows, count, columns, column, 8, rare, out, term);
    for (; column + 4 * LANES <= end; column += 4 * LANES)
        multiply_frequent(rows, count, columns, column, 4, rare, out, term);
    for (; column < end; column += LANES)
        multiply_frequent(rows, count, columns, column, 1, rare, out, term);
}

static void multiply_sparse(const source *rows, int count, const panel *columns, void *const *out)
{
    FOR_TERM(columns->data->layout->term, multiply_sparse_with, rows, count, columns, out);
}

#if REAL_BYTES == 8
/* Over stored values [a, a_end) of `left` and [b, b_end) of `right`, each in order of feature. */
static double merged_distance(const packed_rows *left, int64_t a, int64_t a_end,
                              const packed_rows *right, int64_t b, int64_t b_end)
{
    vec sum = splat(0);
    while (a < a_end || b < b_end) {
        int32_t a_column = a < a_end ? left->indices[a] : INT32_MAX;
        int32_t b_column = b < b_end ? right->indices[b] : INT32_MAX;
        double x = a_column <= b_column ? left->values[a++] : 0;
        double z = b_column <= a_column ? right->values[b++] : 0;
        sum = add_feature(left->layout->term, true, splat(x), splat(z), sum);
    }
    return sum[0];
}

static double sparse_distance(const packed_rows *left, int32_t a, const packed_rows *right, int32_t b)
{
    return merged_distance(left, left->indptr[a], left->rare_starts[a], right, right->indptr[b],
                           right->rare_starts[b]) +
           merged_distance(left, left->rare_starts[a], left->indptr[a + 1], right,
                           right->rare_starts[b], right->indptr[b + 1]);
}

/* Distances that do not cancel. Sparse rows are merged only where the expansion may, which is
 * where both lie far out and near each other. */
static void subtracted_distances(const packed_rows *from, const source *rows, int count, const panel *columns,
                             void *const *out)
{
    const layout *f = from->layout;
    if (!f->sparse) {
        FOR_TERM(f->term, multiply_dense, rows, count, columns, out, true);
        return;
    }
    multiply_sparse(rows, count, columns, out);
    for (int r = 0; r < count; r++)
        for (int column = 0; column < columns->count; column++) {
            real *value = (real *)out[r] + column;
            double norms = rows[r].norm + columns->data->norms[columns->rows[column]];
            *value = norms - 2 * *value;
            if (!(*value > 1e-2 * norms || (*value - 1e-12 * norms) * f->kernel.gamma > 60))
                *value = sparse_distance(from, rows[r].row, columns->data, columns->rows[column]);
        }
}
#endif
