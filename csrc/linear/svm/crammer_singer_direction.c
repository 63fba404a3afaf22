/* A row with s free classes adds slope * cost * (I - 1 / s) (x) x x' to the Hessian, on those
 * classes. Conjugate gradients solve the system. They are preconditioned by each class's own
 * block of it; by all of it if it is small, or if they crawl; or, if no more fits, as in
 * preconditioner.c. */
#include "linear/svm/crammer_singer_direction.h"

#include "linear/svm/search.h"

enum { MOST_PRODUCTS = 1000, SMALL_SYSTEM = 1000 };
/* Factoring the whole Hessian takes as long as one product for each so many unknowns. */
enum { UNKNOWNS_TO_A_PRODUCT = 20 };
static const double ACCURACY = 0.05;

static double free_count(const joint_problem *p, int64_t row)
{
    int count = 0;
    for (const uint8_t *bits = free_bits_of(p, row); bits < free_bits_of(p, row + 1); bits++)
        count += __builtin_popcount(*bits);
    return count;
}

/* The factor on x x' in the block of two free classes, but for its sign; or in that of one. */
static double curvature_of(const joint_problem *p, int64_t row, bool of_pair)
{
    double count = free_count(p, row);
    return p->slope * row_cost(p->fit, row) * (of_pair ? 1 : count - 1) / count;
}

static double own_curvature(const joint_problem *p, int64_t column)
{
    return column < p->d->size - 1 || !p->fit->svm->free_intercept
               ? 1
               : 1e-6 / (1 + p->fit->mean_square);
}

/* ---- Products with the Hessian ---- */

typedef struct {
    const joint_system *s;
    const double *vector;
} product_job;

static void product_block(void *argument, int64_t first, int count, totals *sums, double *out)
{
    const product_job *job = argument;
    const joint_problem *p = job->s->p;
    double scores[MOST_CLASSES], is_free[MOST_CLASSES];
    for (int64_t at = first; at < first + count; at++) {
        int64_t row = job->s->curved[at];
        loops_of(p->d)->class_dots(p->d, row, job->vector, p->classes, scores);
        for (int64_t k = 0; k < p->classes; k++)
            is_free[k] = is_free_class(p, row, k);
        double mean = p->d->vector->dot(scores, is_free, p->classes) / free_count(p, row);
        double factor = p->slope * row_cost(p->fit, row);
        for (int64_t k = 0; k < p->classes; k++)
            scores[k] = factor * is_free[k] * (scores[k] - mean);
        loops_of(p->d)->class_add(p->d, row, NULL, scores, p->classes, out);
    }
}

static void multiply(void *context, const double *vector, double *out)
{
    const joint_system *s = context;
    joint_problem *p = s->p;
    memcpy(out, vector, (size_t)p->size * sizeof *out);
    /* A class with no curved row would leave its free intercept without curvature. */
    for (int64_t at = penalised_weights(p); at < p->size; at++)
        out[at] *= own_curvature(p, p->d->size - 1);
    svmc_sum_over_rows(p->d, &p->passes,
                       (row_pass){product_block, &(product_job){s, vector}, s->curved_count,
                                  2 * class_row_cycles(p), out, p->size});
}

/* ---- The preconditioner ---- */

static int64_t covered_column(const joint_system *s, int64_t place)
{
    return s->diagonal ? s->columns[place] : place;
}

static void form_diagonal(const joint_system *s)
{
    const joint_problem *p = s->p;
    double *diagonal = s->diagonal, *values = s->work;
    int32_t *columns = (int32_t *)(void *)(s->work + p->size);
    for (int64_t at = 0; at < p->size; at++)
        diagonal[at] = 1;
    svmc_begin_sum(p->d, diagonal, p->size);
    for (int64_t at = 0; at < s->curved_count && (at % 8 || !svmc_pool_poll(p->d->threads)); at++) {
        int64_t row = s->curved[at],
                entries = loops_of(p->d)->entries(p->d, row, NULL, columns, values);
        double factor = curvature_of(p, row, false);
        for (int64_t k = 0; k < p->classes; k++)
            for (int64_t entry = 0, end = is_free_class(p, row, k) ? entries : 0; entry < end;
                 entry++)
                diagonal[columns[entry] * p->classes + k] += factor * values[entry] * values[entry];
    }
    svmc_end_sum(p->d, diagonal, p->size);
}

/* Of a block on the diagonal only the lower triangle is needed. */
static void add_to_block(const joint_system *s, int64_t a, int64_t b, double sign)
{
    bool is_whole = s->groups == 1;
    const cholesky *c = &s->systems[is_whole ? 0 : a];
    const triangle *from = &s->block;
    double *to = c->matrix + (is_whole ? (a * c->stride + b) * from->size : 0);
    for (int64_t i = 0; i < from->size; i++) {
        s->p->d->vector->add_scaled(to + i * c->stride, sign, from->values + i * from->stride,
                                    i + 1);
        for (int64_t j = i + 1; a != b && j < from->size; j++)
            to[i * c->stride + j] += sign * from->values[j * from->stride + i];
    }
}

/* Sums `block` over those of the `count` rows in which class b is free. False if there are none. */
static bool sum_block(joint_system *s, int64_t count, int64_t b, bool of_pair)
{
    design own_rows = *s->p->d;
    own_rows.peers = NULL; /* whole systems are exchanged, and not each block */
    int64_t terms = 0;
    for (int64_t at = 0; at < count; at++) {
        bool is_free = is_free_class(s->p, s->rows[at], b);
        s->factors[at] = is_free ? curvature_of(s->p, s->rows[at], of_pair) : 0;
        terms += is_free;
    }
    if (!terms || svmc_pool_poll(own_rows.threads))
        return false;
    memset(s->block.values, 0, (size_t)(s->block.size * s->block.stride) * sizeof(double));
    svmc_add_outer_products(&own_rows, &s->batches,
                            (outer_products){s->rows, s->factors, count, terms, false, s->places},
                            &s->block);
    return true;
}

/* What a pair of classes takes from its shared block, it adds to the own block of each. */
static void add_class(joint_system *s, int64_t a)
{
    int64_t count = 0;
    for (int64_t at = 0; at < s->curved_count; at++) {
        s->rows[count] = s->curved[at];
        count += is_free_class(s->p, s->curved[at], a);
    }
    if (s->groups > 1 && sum_block(s, count, a, false))
        add_to_block(s, a, a, 1);
    for (int64_t b = 0; s->groups == 1 && b < a; b++)
        if (sum_block(s, count, b, true)) {
            add_to_block(s, a, b, -1);
            add_to_block(s, a, a, 1);
            add_to_block(s, b, b, 1);
        }
}

static void factor_group(void *job, int64_t group, int worker)
{
    const joint_system *s = job;
    cholesky *c = &s->systems[group];
    for (int64_t i = 0; i < c->size; i++) {
        double *pivot = c->matrix + i * c->stride + i;
        *pivot += c->floors[i] =
            own_curvature(s->p, covered_column(s, i % s->block.size)) + 1e-13 * *pivot;
    }
    svmc_cholesky_factor(c);
}

static void form_systems(joint_system *s)
{
    const design *d = s->p->d;
    int64_t cells = s->systems->size * s->systems->stride;
    for (int64_t group = 0; group < s->groups; group++)
        memset(s->systems[group].matrix, 0, (size_t)cells * sizeof(double));
    for (int64_t a = 0; a < s->p->classes && !svmc_pool_poll(d->threads); a++)
        add_class(s, a);
    for (int64_t group = 0; group < s->groups; group++)
        svmc_end_sum(d, s->systems[group].matrix, cells);
    svmc_pool_run(d->threads, factor_group, s, s->groups,
                  (double)s->groups * factor_cycles((double)s->block.size));
}

/* Sets the covered columns of `out`. */
static void solve_systems(const joint_system *s, const double *vector, double *out)
{
    int64_t classes = s->p->classes, width = s->block.size;
    double *packed = s->work + 3 * s->p->size;
    for (int64_t place = 0; place < width; place++)
        for (int64_t k = 0; k < classes; k++)
            packed[k * width + place] = vector[covered_column(s, place) * classes + k];
    for (int64_t group = 0; group < s->groups; group++)
        svmc_cholesky_substitute(&s->systems[group], packed + group * width,
                                 packed + group * width);
    for (int64_t place = 0; place < width; place++)
        for (int64_t k = 0; k < classes; k++)
            out[covered_column(s, place) * classes + k] = packed[k * width + place];
}

/* A vector added to every class changes no margin, so none is ever added. */
static void center_classes(const joint_problem *p, double *vector)
{
    for (double *line = vector; line < vector + p->size; line += p->classes) {
        double sum = 0;
        for (int64_t k = 0; k < p->classes; k++)
            sum += line[k];
        for (int64_t k = 0; k < p->classes; k++)
            line[k] -= sum / (double)p->classes;
    }
}

static void precondition(void *context, const double *vector, double *out)
{
    const joint_system *s = context;
    for (int64_t at = 0; s->diagonal && at < s->p->size; at++)
        out[at] = vector[at] / s->diagonal[at];
    solve_systems(s, vector, out);
    center_classes(s->p, out);
}

static bool whole_fits(const joint_problem *p) { return p->size <= largest_order(p->fit, 8); }

/* Replaces any systems with these many. */
static bool reserve_systems(joint_system *s, int64_t groups)
{
    joint_problem *p = s->p;
    for (int64_t group = 0; group < s->groups; group++)
        svmc_cholesky_free(&s->systems[group], &p->memory);
    s->groups = groups;
    bool has_room = RESERVE(&p->memory, s->systems, groups);
    for (int64_t group = 0; has_room && group < groups; group++)
        has_room = svmc_cholesky_reserve(&s->systems[group], &p->memory, p->d->threads,
                                         s->block.size * (groups == 1 ? p->classes : 1));
    return has_room;
}

/* Makes room for systems that cover this many columns. */
static bool cover(joint_system *s, int64_t width)
{
    joint_problem *p = s->p;
    return reserve_triangle(&s->block, &p->memory, width) &&
           reserve_systems(s, !width                               ? 0
                              : width * p->classes <= SMALL_SYSTEM ? 1
                                                                   : p->classes);
}

static int64_t most_covered(const joint_problem *p)
{
    return largest_order(p->fit, 8 * (double)(p->classes + 1));
}

static bool reserve(joint_system *s)
{
    joint_problem *p = s->p;
    const design *d = p->d;
    scope *memory = s->batches.memory = &p->memory;
    return RESERVE(memory, s->work, 4 * p->size) && RESERVE(memory, s->curved, d->X.rows) &&
           RESERVE(memory, s->rows, d->X.rows) && RESERVE(memory, s->factors, d->X.rows) &&
           (d->size <= most_covered(p)
                ? cover(s, d->size)
                : RESERVE(memory, s->diagonal, p->size) && RESERVE(memory, s->places, d->size));
}

static bool cover_large_columns(joint_system *s)
{
    const joint_problem *p = s->p;
    double *curvatures = s->work, curved = (double)s->curved_count;
    for (int64_t column = 0; column < p->d->size; column++) {
        curvatures[column] = -(double)p->classes; /* the penalty's */
        for (int64_t k = 0; k < p->classes; k++)
            curvatures[column] += s->diagonal[column * p->classes + k];
    }
    svmc_end_sum(p->d, &curved, 1);
    int32_t count =
        svmc_choose_block(p->fit, p->slope * curved, curvatures, p->d->size, s->columns);
    count = (int32_t)MAX(MIN(count, most_covered(p)), 0);
    place_only(p->d, s->columns, count, s->places);
    return cover(s, count);
}

void svmc_joint_direction(joint_system *s, double *direction)
{
    joint_problem *p = s->p;
    if (!s->work && !reserve(s))
        return;
    s->curved_count = 0;
    for (int32_t row = 0; row < p->d->X.rows; row++) {
        s->curved[s->curved_count] = row;
        s->curved_count += p->only_free[row] == CURVED && row_cost(p->fit, row) > 0;
    }
    if (s->diagonal) {
        form_diagonal(s);
        if (pool_failed(p->d->threads) || !cover_large_columns(s))
            return;
    }
    if (s->groups)
        form_systems(s);
    bool has_remedy = s->groups > 1 && !s->diagonal && whole_fits(p);
    int64_t most = has_remedy ? p->size / UNKNOWNS_TO_A_PRODUCT : MOST_PRODUCTS;
    linear_system system = {
        p->d, p->size,          s,       multiply,           precondition, ACCURACY,
        most, p->fit->deadline, s->work, s->diagonal != NULL};
    s->is_ill_conditioned = s->groups == 1 && svmc_cholesky_is_ill_conditioned(s->systems);
    if (s->is_ill_conditioned && !s->diagonal) {
        system.accuracy = FINE_ACCURACY;
        system.most_steps = most_refinements(p->size);
    }
    if (svmc_conjugate_gradients(&system, p->gradient, direction) == most && has_remedy)
        reserve_systems(s, 1);
}

void svmc_joint_correction(joint_system *s, double *direction)
{
    memset(direction, 0, (size_t)s->p->size * sizeof *direction);
    solve_systems(s, s->p->gradient, direction);
    center_classes(s->p, direction);
    for (int64_t at = 0; at < s->p->size; at++)
        direction[at] = -direction[at];
}
