/* What every way of running a segment shares: the loss, the intercept, and storing the result.
 * Part of momentum_loops.c. */

enum { PREFETCH_ENTRIES = 128 };

/* A weight and its velocity, and the sum of the weight's values over the segment. */
typedef struct {
    pair state;
    double sum;
} summed_weight;

/* A learner during a segment. Its intercept is that of the centered rows. */
typedef struct {
    svmc_learner *learner;
    double *iterate, *velocity, *average;
    double positive, intercept_step, loss;
    double full_step; /* of the weights, once its momentum has played out */
    double shrinkage; /* what the penalty takes from a weight of 1 over the segment */
    pair first_center_product;
    summed_weight intercept;
    int64_t updates;
    pair probe; /* zero while all is finite and in range, then NaN */
} runner;

INLINE double total_of(pair both) { return both[0] + both[1]; }

INLINE pair state_of(const svmc_learner *learner, int64_t column)
{
    return (pair){learner->iterate[column], learner->velocity[column]};
}

/* What a unit of gradient times step size adds to a weight and its velocity. */
INLINE pair response_of(const svmc_descent *descent)
{
    return (pair){-(1 + descent->s * descent->beta), -1};
}

/* A row's entries times the preconditioner, which may be NULL. */
INLINE double scaled_value_at(storage form, const double *scales, row_view x, int64_t at)
{
    return scales ? scales[form.sparse ? x.indices[at] : at] * value_at(form, x, at)
                  : value_at(form, x, at);
}

#define SCALED_LANE(lane, at) scaled_value_at(form, scales, x, (at) + (lane))
INLINE vec scaled_values_at(storage form, const double *scales, row_view x, int64_t at)
{
    if (!scales)
        return values_at(form, x, at);
    return form.sparse ? (vec){EACH_LANE(SCALED_LANE, at)}
                       : load(scales + at) * values_at(form, x, at);
}

INLINE runner start_runner(const svmc_linear_problem *problem, const svmc_descent *descent,
                           const segment *part, const member *one)
{
    pair center_product = {dot(problem->center, one->learner->iterate, problem->X.columns),
                           dot(problem->center, one->learner->velocity, problem->X.columns)};
    return (runner){
        .learner = one->learner,
        .iterate = one->learner->iterate,
        .velocity = one->learner->velocity,
        .average = one->learner->average,
        .positive = one->learner->positive,
        .intercept_step = one->intercept_step,
        .full_step = one->step / (1 - descent->beta),
        .shrinkage = part->alpha * one->step / (1 - descent->beta) * (double)part->length,
        .first_center_product = center_product,
        .intercept = {.state = center_product + state_of(one->learner, problem->X.columns)},
    };
}

/* Takes the intercept's step, given the centered row's `product` with the weights. Returns whether
 * the row has a loss, and if so sets the `slope` of that loss. */
INLINE bool step_intercept(runner *self, const svmc_linear_problem *problem,
                           const svmc_descent *descent, const svmc_example *example, double product,
                           double *slope)
{
    pair state = self->intercept.state;
    double score = state[0] + product;
    double target = target_of(&problem->loss, example->label, self->positive);
    double excess = excess_of(&problem->loss, score, target);
    bool active = excess >= 0 && example->weight > 0;
    if (__builtin_expect(!(fabs(score) <= descent->score_limit), 0) && example->weight > 0)
        self->probe += (double)NAN;
    state = (pair){state[0] + velocity_share(descent) * state[1], descent->beta * state[1]};
    *slope = 0;
    if (active) {
        *slope = example->weight * slope_at(&problem->loss, excess, score, target);
        double reach = self->full_step * example->weight * example->extra_square;
        if (__builtin_expect(reach > 2 * excess, 0))
            *slope *= 2 * excess / reach;
        state += response_of(descent) * self->intercept_step * *slope;
        self->updates++;
        self->loss += example->weight * loss_at(&problem->loss, excess);
    }
    self->intercept = (summed_weight){state, self->intercept.sum + state[0]};
    return active;
}

/* Stores `one` less `times` the `other`. */
INLINE void store_weight(runner *self, int64_t column, const segment *part, summed_weight one,
                         summed_weight other, double times)
{
    pair state = unless_tiny(one.state - other.state * times);
    double average = (1 - part->share) * self->average[column] +
                     part->share / (double)part->length * (one.sum - other.sum * times);
    self->iterate[column] = state[0];
    self->velocity[column] = state[1];
    self->average[column] = average;
    self->probe += 0 * (state + average);
}

/* One lazy update cannot penalise each column differently. So with a preconditioner it has no
 * penalty, and a weight pays here for the whole segment, by its mean. The intercept of the centered
 * rows stays as it is. */
INLINE void store_column(runner *self, const svmc_linear_problem *problem, int64_t column,
                         const segment *part, summed_weight one, summed_weight shift)
{
    double center = problem->center[column], times = center;
    if (problem->preconditioner) {
        double scale = problem->preconditioner[column];
        times *= scale;
        double penalty =
            scale * self->shrinkage / (double)part->length * (one.sum - shift.sum * times);
        one.state[0] -= penalty;
        self->intercept.state[0] += penalty * center;
    }
    store_weight(self, column, part, one, shift, times);
}

INLINE void finish_runner(runner *self, const svmc_linear_problem *problem, const segment *part,
                          summed_weight center_product)
{
    store_weight(self, problem->X.columns, part, self->intercept, center_product, 1);
    self->learner->loss += self->loss;
    *self->learner->updates += self->updates;
    self->learner->diverged = isnan(total_of(self->probe));
}

/* Shuffled rows defeat the processor's own prefetching. */
INLINE void prefetch_rows(storage form, const svmc_linear_problem *problem, const segment *part,
                          int64_t now)
{
    const int32_t *order = part->order + now;
    __builtin_prefetch(&problem->examples[order[LOOKAHEAD]].weight);
    if (form.sparse)
        __builtin_prefetch(&problem->X.indptr[order[LOOKAHEAD]]);
    matrix_prefetch(&problem->X, 0, order[LOOKAHEAD / 2], MIN(part->mean_length, PREFETCH_ENTRIES));
}
