/* A row with few non-zeros adds its products one by one. The others are gathered in batches for
 * the tiles' matrix product. A small sum is cut into parts by rows, and a large one by columns. */
#include "linear/svm/gram.h"

enum {
    MOST_PARTS = 16,
    PARTS_BYTES = 4 << 20,
    DEPTH_STRIDE = BATCH + 16,
    BATCHES_IN_FLOAT = 8, /* summed in float32 before the sum moves to float64 */
    ROWS_AT_ONCE = 96,
    SCATTERED = 4,
};

/* One thread's arrays. `real` is float if `single`. */
typedef struct {
    const design *d;
    bool single;
    int64_t width; /* bytes in a real */
    const batch_loops *loops;
    triangle sum;
    char *across, *down; /* BATCH x stride reals, and their weighted transpose */
    char *products;      /* laid out as `sum`, which it is in float64 */
    double *values;
    int32_t *columns;
    double factors[BATCH];
    int depth, undrained;
} batch;

/* Lays the arrays out from `start`, and returns their bytes. */
static int64_t lay_out(batch *b, char *start, bool own_sum)
{
    int64_t cells = b->sum.size * b->sum.stride;
    int64_t sizes[] = {BATCH * b->sum.stride * b->width, b->sum.stride * DEPTH_STRIDE * b->width,
                       b->single ? cells * b->width : 0, own_sum ? cells * 8 : 0,
                       (b->d->longest + SCATTERED) * 8,  (b->d->longest + SCATTERED) * 4};
    void *arrays[6];
    int64_t bytes = 0;
    for (int at = 0; at < 6; at++) {
        arrays[at] = start ? start + bytes : NULL;
        bytes += round_up(sizes[at], 64);
    }
    if (start) {
        memset(start, 0, (size_t)((char *)arrays[4] - start));
        b->across = arrays[0];
        b->down = arrays[1];
        b->sum.values = own_sum ? arrays[3] : b->sum.values;
        b->products = b->single ? arrays[2] : (char *)b->sum.values;
        b->values = arrays[4];
        b->columns = arrays[5];
    }
    return bytes;
}

static batch batch_for(const design *d, const triangle *sum, bool single)
{
    svmc_isa isa = d->threads->runtime.isa;
    return (batch){d, single, single ? 4 : 8,
                   single ? LOOPS_FOR(float_batch, isa) : LOOPS_FOR(double_batch, isa), *sum};
}

static int64_t band_columns(const batch *b) { return b->sum.size > 128 ? 32 : 16; }

static void multiply_band(void *argument, int64_t band, int worker)
{
    const batch *b = argument;
    int64_t first = band * band_columns(b), size = b->sum.size;
    source left[ROWS_AT_ONCE];
    void *out[ROWS_AT_ONCE];
    for (int64_t top = first; top < size; top += ROWS_AT_ONCE) {
        int count = (int)MIN(ROWS_AT_ONCE, size - top);
        for (int r = 0; r < count; r++) {
            left[r].values = b->down + (top + r) * DEPTH_STRIDE * b->width;
            out[r] = b->products + ((top + r) * b->sum.stride + first) * b->width;
        }
        tile_loops_for(b->d->threads->runtime.isa, b->single)
            ->multiply(left, count, b->across + first * b->width, b->sum.stride, b->depth,
                       (int)MIN(band_columns(b), size - first), true, out);
    }
}

static void multiply_batch(batch *b)
{
    svmc_pool_run(b->d->threads, multiply_band, b, divide_up(b->sum.size, band_columns(b)),
                  (double)(b->sum.size * b->sum.size * b->depth * b->width) / 128);
    b->depth = 0;
}

static void flush(batch *b, bool last)
{
    if (b->depth) {
        b->loops->transpose(b->across, b->sum.stride, b->depth, b->sum.size, b->factors, b->down,
                            DEPTH_STRIDE);
        multiply_batch(b);
        b->undrained++;
    }
    if (b->single && b->undrained >= (last ? 1 : BATCHES_IN_FLOAT)) {
        for (int64_t row = 0; row < b->sum.size; row++)
            b->loops->drain(b->products + row * b->sum.stride * b->width, row + 1,
                            b->sum.values + row * b->sum.stride);
        b->undrained = 0;
    }
}

static void set_real(const batch *b, char *line, int64_t at, double value)
{
    if (b->single)
        ((float *)(void *)line)[at] = (float)value;
    else
        ((double *)(void *)line)[at] = value;
}

static bool is_few(const batch *b, int64_t entries)
{
    return entries * entries * 160 < b->sum.size * b->sum.size * b->width;
}

/* Four cells are read before any is written, or each read would wait for the write before it. What
 * passes the diagonal lands above it, or in a line's padding. */
static void scatter(const batch *b, int64_t count, double factor)
{
    int32_t *columns = b->columns;
    double *values = b->values, *sum = b->sum.values;
    int64_t stride = b->sum.stride;
    bool rising = true;
    for (int64_t i = 1; i < count; i++)
        rising &= columns[i] > columns[i - 1];
    for (int k = 0; k < SCATTERED - 1; k++)
        columns[count + k] = (int32_t)b->sum.size, values[count + k] = 0;
    for (int64_t i = 0; i < count; i++) {
        double scaled = factor * values[i], *line = sum + columns[i] * stride, cells[SCATTERED];
        for (int64_t j = 0; rising && j <= i; j += SCATTERED) {
            for (int k = 0; k < SCATTERED; k++)
                cells[k] = line[columns[j + k]] + scaled * values[j + k];
            for (int k = 0; k < SCATTERED; k++)
                line[columns[j + k]] = cells[k];
        }
        for (int64_t j = 0; !rising && j <= i; j++)
            sum[MAX(columns[i], columns[j]) * stride + MIN(columns[i], columns[j])] +=
                scaled * values[j];
    }
}

static void add_outer_product(batch *b, int64_t row, double factor, const int32_t *places)
{
    const design *d = b->d;
    char *line = b->across + b->depth * b->sum.stride * b->width;
    if (!d->X.indptr && !places &&
        !is_few(b, 1 + b->loops->copy(&d->X, row, 0, d->X.columns, line))) {
        set_real(b, line, d->X.columns, d->constant);
    } else {
        int64_t count = loops_of(d)->entries(d, row, places, b->columns, b->values);
        if (is_few(b, count)) {
            scatter(b, count, factor);
            return;
        }
        memset(line, 0, (size_t)(b->sum.size * b->width));
        for (int64_t at = 0; at < count; at++)
            set_real(b, line, b->columns[at], b->values[at]);
    }
    b->factors[b->depth++] = factor;
    if (b->depth == BATCH)
        flush(b, false);
}

typedef struct {
    batch model;
    outer_products terms;
    int64_t parts, part_bytes;
    char *bytes;
    double *sums[MOST_PARTS];
} products_job;

static void add_part(void *argument, int64_t part, int worker)
{
    products_job *job = argument;
    const outer_products *terms = &job->terms;
    batch b = job->model;
    lay_out(&b, job->bytes + part * job->part_bytes, part > 0);
    job->sums[part] = b.sum.values;
    int64_t end = terms->count * (part + 1) / job->parts;
    for (int64_t at = terms->count * part / job->parts; at < end;) {
        int32_t listed[BATCH];
        int count = 0;
        for (; at < end && count < BATCH; at++) {
            listed[count] = (int32_t)at;
            count += terms->factors[at] != 0;
        }
        for (int k = 0; k < count; k++) {
            if (b.d->X.indptr)
                __builtin_prefetch(b.d->X.indptr + terms->rows[listed[MIN(k + 6, count - 1)]]);
            prefetch_design_row(b.d, terms->rows[listed[MIN(k + 3, count - 1)]]);
            add_outer_product(&b, terms->rows[listed[k]], terms->factors[listed[k]], terms->places);
        }
        if (svmc_pool_poll(b.d->threads))
            return;
    }
    flush(&b, true);
}

void svmc_add_outer_products(const design *d, gram_scratch *scratch, outer_products terms,
                             triangle *sum)
{
    if (!terms.terms)
        return;
    products_job job = {batch_for(d, sum, terms.single), terms, 1};
    job.part_bytes = lay_out(&job.model, NULL, true);
    double cycles = (double)terms.terms * outer_product_cycles((double)sum->size, d->length);
    while (job.parts < MOST_PARTS && 2 * job.parts * job.part_bytes <= PARTS_BYTES &&
           cycles > (double)(job.parts * (200000 + job.part_bytes / 2)))
        job.parts *= 2;
    if (job.parts == 1)
        job.part_bytes = lay_out(&job.model, NULL, false);
    if (!RESERVE(scratch->memory, scratch->bytes, job.parts * job.part_bytes)) {
        svmc_pool_fail(d->threads, SVMC_NO_MEMORY);
        return;
    }
    job.bytes = scratch->bytes;
    svmc_begin_sum(d, sum->values, sum->size * sum->stride);
    svmc_pool_run(d->threads, add_part, &job, job.parts, cycles);
    for (int64_t part = 1; part < job.parts && !pool_failed(d->threads); part++)
        d->vector->add_scaled(sum->values, 1, job.sums[part], sum->size * sum->stride);
    svmc_end_sum(d, sum->values, sum->size * sum->stride);
}

/* Each row in turn is spread out as weights, and meets the rows up to itself. */
static void add_sparse_row_products(const design *d, double *spread, triangle *sum)
{
    design bare = *d;
    bare.constant = 0;
    memset(spread, 0, (size_t)d->size * sizeof *spread);
    for (int32_t row = 0; row < sum->size && !svmc_pool_poll(d->threads); row++) {
        loops_of(d)->add(&bare, &row, 1, &(double){1}, spread);
        for (int32_t other = 0; other <= row; other++) {
            double product;
            loops_of(d)->dots(&bare, &other, 1, spread, &product);
            sum->values[row * sum->stride + other] += product;
        }
        loops_of(d)->add(&bare, &row, 1, &(double){-1}, spread);
    }
}

void svmc_add_row_products(const design *d, gram_scratch *scratch, triangle *sum)
{
    batch b = batch_for(d, sum, false);
    if (!RESERVE(scratch->memory, scratch->bytes,
                 d->X.indptr ? d->size * 8 : lay_out(&b, NULL, false))) {
        svmc_pool_fail(d->threads, SVMC_NO_MEMORY);
        return;
    }
    if (d->X.indptr) {
        add_sparse_row_products(d, (double *)(void *)scratch->bytes, sum);
        return;
    }
    lay_out(&b, scratch->bytes, false);
    for (int64_t first = 0; first < d->X.columns && !svmc_pool_poll(d->threads); first += BATCH) {
        b.depth = (int)MIN(BATCH, d->X.columns - first);
        for (int64_t row = 0; row < sum->size; row++)
            b.loops->copy(&d->X, row, first, b.depth, b.down + row * DEPTH_STRIDE * b.width);
        b.loops->transpose(b.down, DEPTH_STRIDE, sum->size, b.depth, NULL, b.across, sum->stride);
        multiply_batch(&b);
    }
}
