#include "kernel/locality.h"

enum { FEWEST_ROWS = 1024, LEAF_ROWS = 16, SAMPLE = 32, DEEPEST = 200 };
/* The exponent of two below which a value is typically skipped, and the share that must be. */
static const float TYPICAL_CUT = 26, LEAST_SKIPPED = 0.6;

typedef struct {
    const tile_loops *loops;
    const packed_rows *p;
    const int32_t *rows;
    int64_t count, run;
    float *boxes;
} enclose_job;

static void enclose_run(void *argument, int64_t index, int worker)
{
    const enclose_job *job = argument;
    int64_t first = index * job->run;
    job->loops->enclose(job->p, job->rows + first, MIN(job->run, job->count - first),
                        job->boxes + index * box_floats(job->p->layout));
}

static void enclose_runs(pool *threads, enclose_job job)
{
    job.loops = tile_loops_for(threads->runtime.isa, true);
    svmc_pool_run(threads, enclose_run, &job, divide_up(job.count, job.run),
                  (double)(job.count * (20 + job.p->layout->features)));
}

bool svmc_enclose_strips(strip_boxes *made, scope *memory, pool *threads, const packed_rows *p,
                         const int32_t *rows, int64_t count)
{
    int64_t floats = box_floats(p->layout);
    made->strips = divide_up(count, p->layout->strip);
    made->groups = divide_up(made->strips, GROUP_STRIPS);
    if (!RESERVE(memory, made->boxes, (made->strips + made->groups) * floats))
        return false;
    enclose_runs(threads, (enclose_job){NULL, p, rows, count, p->layout->strip, made->boxes});
    for (int64_t strip = 0; strip < made->strips && !pool_failed(threads); strip++) {
        float *own = made->boxes + strip * floats,
              *group = made->boxes + (made->strips + strip / GROUP_STRIPS) * floats;
        for (int64_t k = 0; k < floats; k++)
            group[k] = strip % GROUP_STRIPS == 0 ? own[k]
                       : k < floats / 2          ? MIN(group[k], own[k])
                                                 : MAX(group[k], own[k]);
    }
    return true;
}

bool svmc_enclose_sources(source_boxes *made, scope *memory, pool *threads, const packed_rows *p,
                          const int32_t *rows, int count)
{
    made->count = count;
    if (!RESERVE(memory, made->boxes, count * box_floats(p->layout)) ||
        !RESERVE(memory, made->cuts, count))
        return false;
    enclose_runs(threads, (enclose_job){NULL, p, rows, count, 1, made->boxes});
    return true;
}

void svmc_visit_near(const strip_boxes *strips, int64_t group, const source_boxes *sources,
                     const layout *f, svmc_isa isa, int32_t *room, near_visitor *visit, void *job)
{
    const tile_loops *loops = tile_loops_for(isa, true);
    int64_t floats = box_floats(f), end = MIN((group + 1) * GROUP_STRIPS, strips->strips);
    int near = loops->select_near(strips->boxes + (strips->strips + group) * floats, sources->boxes,
                                  sources->cuts, floats, NULL, sources->count, room);
    for (int64_t strip = group * GROUP_STRIPS; strip < end; strip++)
        visit(job, strip, room + near,
              loops->select_near(strips->boxes + strip * floats, sources->boxes, sources->cuts,
                                 floats, room, near, room + near));
}

/* The column that varies most in a sample of these rows, and its mean there. */
static int64_t widest_column(const packed_rows *p, const int32_t *rows, const int32_t *order,
                             int64_t count, double *mean)
{
    int64_t features = p->layout->features, size = MIN(SAMPLE, count / 2), widest = 0;
    double sums[MOST_BOX_FEATURES] = {0}, squares[MOST_BOX_FEATURES] = {0},
           values[MOST_BOX_FEATURES];
    for (int64_t at = 0; at < size; at++) {
        memset(values, 0, (size_t)features * sizeof *values);
        LOOPS_FOR(scan, p->threads->runtime.isa)
            ->add_packed_row(p, rows[order[at * count / size]], 1, values);
        for (int64_t k = 0; k < features; k++)
            sums[k] += values[k], squares[k] += values[k] * values[k];
    }
    for (int64_t k = 0; k < features; k++) {
        squares[k] -= sums[k] * sums[k] / (double)size;
        widest = squares[k] > squares[widest] ? k : widest;
    }
    *mean = sums[widest] / (double)size / p->layout->scale + p->layout->centre[widest];
    return widest;
}

/* As in a k-d tree. A split at the mean, unlike one at the median, never parts equal values. */
static void split(const packed_rows *p, const int32_t *rows, int32_t *order, int64_t count,
                  int depth)
{
    if (count <= LEAF_ROWS || depth == DEEPEST ||
        (count > FEWEST_ROWS && svmc_pool_poll(p->threads)))
        return;
    double mean;
    int64_t column = widest_column(p, rows, order, count, &mean), below = 0;
    for (int64_t at = 0; at < count; at++) {
        int32_t place = order[at];
        order[at] = order[below], order[below] = place;
        below += matrix_cell(&p->matrix, rows[place], column) < mean;
    }
    below = below % count ? below : count / 2;
    split(p, rows, order, below, depth + 1);
    split(p, rows, order + below, count - below, depth + 1);
}

/* Of the pairs of a row and a strip, in a sample. */
static double skipped_share(const packed_rows *p, const int32_t *rows, const int32_t *order,
                            int64_t count)
{
    const tile_loops *loops = tile_loops_for(p->threads->runtime.isa, true);
    _Alignas(64) float box[2 * MOST_BOX_FEATURES], row[2 * MOST_BOX_FEATURES];
    int32_t strip[2 * TILE];
    double skipped = 0;
    for (int64_t at = 0; at < SAMPLE; at++) {
        for (int column = 0; column < 2 * TILE; column++)
            strip[column] = rows[order[at * (count - 2 * TILE) / SAMPLE + column]];
        loops->enclose(p, strip, 2 * TILE, box);
        for (int64_t other = 0; other < SAMPLE; other++) {
            loops->enclose(p, &rows[order[(2 * other + 1) * count / (2 * SAMPLE)]], 1, row);
            skipped += !loops->select_near(box, row, &TYPICAL_CUT, box_floats(p->layout), NULL, 1,
                                           &(int32_t){0});
        }
    }
    return skipped / (SAMPLE * SAMPLE);
}

bool svmc_order_by_locality(const packed_rows *p, scope *memory, const int32_t *rows, int64_t count,
                            int32_t **order)
{
    const layout *f = p->layout;
    if (f->kernel.kind != KERNEL_RBF || f->subtracts || f->features > MOST_BOX_FEATURES ||
        count < FEWEST_ROWS)
        return false;
    /* Two rows' exponent is about as large as their norms. */
    int far = 0;
    for (int64_t at = 0; at < SAMPLE; at++)
        far += p->norms[rows[at * count / SAMPLE]] > TYPICAL_CUT / 2;
    if (far < SAMPLE / 2 || !RESERVE(memory, *order, count))
        return false;
    for (int32_t at = 0; at < count; at++)
        (*order)[at] = at;
    split(p, rows, *order, count, 0);
    return skipped_share(p, rows, *order, count) >= LEAST_SKIPPED;
}
