/* A segment on sparse rows for a batch of learners, when the lazy update has two real modes. Part
 * of momentum_loops.c.
 *
 * Each weight is stored as its slow and fast amplitude, divided by how far that mode has decayed
 * since the segment began. A lazy update then changes no stored value, and a score takes one load
 * for each entry. A batch's amplitudes for a column fill one cache line, so one load serves them
 * all.
 *
 * The sum of a weight over the segment follows from its final amplitudes and a correction, which
 * changes only when the weight is touched. The shift and the center_product are two more columns.
 */

_Static_assert(2 * BATCH == STRIPE, "a batch's amplitudes are one stripe");

/* Columns that the members store in turn, while their amplitudes are in the nearest cache. */
enum { COLUMNS_TOGETHER = 128 };

/* How far the modes of one learner have decayed. */
typedef struct {
    pair scale;
    double slow_sum; /* of the slow scale, over the steps so far */
} decay;

/* Entry `column * width + place` belongs to the learner at `place` in the batch. */
typedef struct {
    pair *amplitudes;
    double *corrections;
} eigenbasis_weights;

INLINE pair amplitudes_of(const modes *basis, pair state)
{
    return basis->from_weight * state[0] + basis->from_velocity * state[1];
}

INLINE void open_column(eigenbasis_weights all, int64_t entry, const modes *basis, pair state)
{
    pair amplitudes = amplitudes_of(basis, state);
    all.amplitudes[entry] = amplitudes;
    all.corrections[entry] = basis->fast_total * basis->rates[1] * amplitudes[1];
}

INLINE summed_weight close_column(eigenbasis_weights all, int64_t entry, const modes *basis,
                                  decay now)
{
    pair stored = all.amplitudes[entry];
    return (summed_weight){
        .state = basis->slow * now.scale[0] * stored[0] + basis->fast * now.scale[1] * stored[1],
        .sum = all.corrections[entry] + now.slow_sum * stored[0] -
               basis->fast_total * basis->rates[1] * now.scale[1] * stored[1],
    };
}

INLINE void add_to_column(eigenbasis_weights all, int64_t entry, pair push, double correction,
                          double value)
{
    all.amplitudes[entry] += push * value;
    all.corrections[entry] += correction * value;
}

/* Sets `products` to the row's dot product with each stored amplitude of the batch. */
INLINE void eigenbasis_products(storage form, int width, const pair *amplitudes, row_view x,
                                pair *products)
{
#define TERM(type, at, part) \
    (((const type *)(amplitudes + (int64_t)x.indices[at] * width))[part] * value_at(form, x, at))
#define SUM_TERMS(type, parts) \
    type sums[parts] = {0}; \
    int64_t at = 0; \
    for (; at + 4 <= x.length; at += 4) \
        UNROLL for (int part = 0; part < parts; part++) sums[part] += \
            (TERM(type, at, part) + TERM(type, at + 1, part)) + \
            (TERM(type, at + 2, part) + TERM(type, at + 3, part)); \
    for (; at < x.length; at++) \
        UNROLL for (int part = 0; part < parts; part++) sums[part] += TERM(type, at, part); \
    memcpy(products, sums, sizeof sums)
    if (width == 1) {
        SUM_TERMS(pair, 1);
    } else {
        SUM_TERMS(unaligned_vec, STRIPE_VECTORS);
    }
}

/* Multiplies the fast mode's decay into its stored amplitudes, before they can overflow. */
INLINE void rebase(int width, pair *amplitudes, int64_t columns, decay *decays)
{
    for (int64_t column = 0; column < columns; column++) {
    UNROLL for (int place = 0; place < width; place++) {
            pair *stored = &amplitudes[column * width + place];
            *stored = unless_tiny(*stored * (pair){1, decays[place].scale[1]});
        }
    }
    for (int place = 0; place < width; place++)
        decays[place].scale[1] = 1;
}

/* `width` is a constant, and the `size` members take its first places. */
INLINE void eigenbasis_steps(storage form, int width, pool *threads, const svmc_linear_problem *problem,
                            const svmc_descent *descent, const segment *part, const member *batch,
                            int size)
{
    const int64_t columns = problem->X.columns, shift = columns * width, center_product = shift + width;
    const eigenbasis_weights all = {(pair *)(void *)part->scratch, part->scratch + 2 * (center_product + width)};
    runner runners[BATCH];
    modes bases[BATCH] = {0};
    decay decays[BATCH];
    for (int place = 0; place < width; place++) {
        const member *one = &batch[MIN(place, size - 1)];
        runners[place] = start_runner(problem, descent, part, one);
        if (place < size)
            bases[place] = one->basis;
        decays[place] = (decay){.scale = {1, 1}};
        open_column(all, shift + place, &bases[place], (pair){0});
        open_column(all, center_product + place, &bases[place], runners[place].first_center_product);
    }
    for (int64_t column = 0; column < columns; column++)
        UNROLL for (int place = 0; place < width; place++)
            open_column(all, column * width + place, &bases[place],
                        state_of(runners[place].learner, column));

    for (int64_t now = 0, visited = 0, rebase_at = part->window; now < part->length; now++) {
        if (now == rebase_at) {
            rebase(width, all.amplitudes, columns + 2, decays);
            rebase_at += part->window;
        }
        prefetch_rows(form, problem, part, now);
        const svmc_example *example = &problem->examples[part->order[now]];
        row_view x = row_of(form, &problem->X, part->order[now]);
        pair products[BATCH];
        eigenbasis_products(form, width, all.amplitudes, x, products);
        UNROLL for (int place = 0; place < width; place++) {
            if (place >= size)
                continue;
            const modes *basis = &bases[place];
            decay *clock = &decays[place];
            pair centered = products[place] - (all.amplitudes[center_product + place] +
                                               all.amplitudes[shift + place] * example->along_center);
            double slope, product = total_of((pair){basis->slow[0], basis->fast[0]} * clock->scale * centered);
            clock->scale *= basis->rates;
            if (step_intercept(&runners[place], problem, descent, example, product, &slope)) {
                pair kick = amplitudes_of(basis, response_of(descent) * batch[place].step);
                pair push = kick / clock->scale * slope;
                double correction = basis->fast_total * kick[1] * slope - clock->slow_sum * push[0];
                for (int64_t at = 0; at < x.length; at++)
                    add_to_column(all, (int64_t)x.indices[at] * width + place, push, correction,
                                  scaled_value_at(form, problem->preconditioner, x, at));
                add_to_column(all, shift + place, push, correction, 1);
                add_to_column(all, center_product + place, push, correction,
                              example->along_center - part->center_square);
            }
            clock->slow_sum += clock->scale[0];
        }
        if (stopped_after(threads, &visited, x))
            return;
    }

    for (int64_t start = 0; start < columns; start += COLUMNS_TOGETHER) {
        for (int place = 0; place < size; place++) {
            runner self = runners[place];
            const modes basis = bases[place];
            const decay last = decays[place];
            summed_weight final_shift = close_column(all, shift + place, &basis, last);
            for (int64_t column = start; column < MIN(start + COLUMNS_TOGETHER, columns); column++)
                store_column(&self, problem, column, part,
                             close_column(all, column * width + place, &basis, last), final_shift);
            runners[place] = self;
        }
    }
    for (int place = 0; place < size; place++)
        finish_runner(&runners[place], problem, part,
                      close_column(all, center_product + place, &bases[place], decays[place]));
}
